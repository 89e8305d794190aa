// A conversation as useChat keeps it, in UI messages that are streamed.
import { convertToModelMessages, isStepCount, readUIMessageStream, streamText } from "ai";

export const newChat = () => [{ role: "user", parts: [{ type: "text", text: "Go." }] }];

/** As useChat does, it reads a reply from JSON into the last message. It gives its request. */
export async function reply(chat, settings, conversion) {
  const messages = await convertToModelMessages(JSON.parse(JSON.stringify(chat)), conversion);
  const result = streamText({
    messages,
    stopWhen: isStepCount(4),
    experimental_toolApprovalSecret: "a secret that signs each request",
    ...settings,
  });
  const overWire = new TransformStream({
    transform: (chunk, controller) => controller.enqueue(JSON.parse(JSON.stringify(chunk))),
  });
  const stream = result.toUIMessageStream().pipeThrough(overWire);
  for await (const message of readUIMessageStream({ stream, message: chat[1] })) chat[1] = message;
  return chat[1].parts.find(({ state }) => state === "approval-requested");
}

export function approve(part, reason) {
  part.state = "approval-responded";
  part.approval = { ...part.approval, approved: true, reason };
}
