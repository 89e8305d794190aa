// What the blocks of a result say of its structuredContent. Numbers are compared once rounded.
import { ownMember } from "../options.js";

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function textOf(block: unknown): string | undefined {
  const text = ownMember(block, "text");
  return ownMember(block, "type") === "text" && typeof text === "string" ? text : undefined;
}

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const digits = context?.source ?? "";
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/** Nothing if the text is not JSON. Nothing in a server's JSON is a tag. */
export function parse(text: string | undefined): unknown {
  try {
    return JSON.parse(text ?? "", keepDigits);
  } catch {
    return undefined;
  }
}

/** Whether `part` says nothing that `whole` does not. An SDK may add defaults to the whole. */
function isPartOf(part: unknown, whole: unknown): boolean {
  if (typeof part === "bigint") return Number(part) === whole;
  if (Array.isArray(part)) {
    if (!Array.isArray(whole) || part.length !== whole.length) return false;
    return part.every((item, at) => isPartOf(item, whole[at]));
  }
  if (!isObject(part) || !isObject(whole)) return part === whole;
  return Object.entries(part).every(([key, member]) => isPartOf(member, ownMember(whole, key)));
}

/** The value as the block has it. Nothing if the block says anything else. */
export function copyInBlock(block: unknown, value: unknown): unknown {
  const text = textOf(block);
  if (text === undefined || text === value) return text;
  const copy = parse(text);
  return isPartOf(copy, value) ? copy : undefined;
}

/** Python's SDK sends a block for each item of a list, at any depth, and none for a null. */
function copyInItems(content: unknown[], value: unknown): unknown {
  let used = 0;
  let isSame = true;
  const copyOf = (item: unknown): unknown => {
    if (Array.isArray(item)) return item.map(copyOf);
    if (item === null) return null;
    const copy = copyInBlock(content[used++], item);
    isSame &&= copy !== undefined;
    return copy;
  };
  const copy = copyOf(value);
  return isSame && used === content.length ? copy : undefined;
}

/** The value as the content has it. Nothing if the content says anything else. */
export function copyInContent(content: unknown[], value: unknown): unknown {
  const copy = content.length === 1 ? copyInBlock(content[0], value) : undefined;
  return copy === undefined ? copyInItems(content, value) : copy;
}

export function contentRepeats(content: unknown[], value: unknown): boolean {
  const isEmpty = !content.length || (content.length === 1 && textOf(content[0]) === "");
  return isEmpty || copyInContent(content, value) !== undefined;
}

/** Whether the content is one of the object's members: as text, as JSON or as the same blocks. */
export function contentRepeatsMember(content: unknown[], object: unknown): boolean {
  if (!isObject(object)) return false;
  const isInBlock = (member: unknown) => copyInBlock(content[0], member) !== undefined;
  const members = Object.values(object);
  if (content.length === 1 && members.some(isInBlock)) return true;
  return members.some((member) => isPartOf(content, member));
}
