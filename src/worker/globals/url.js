// whatwg-url, changed where following the standard's steps to the letter is slow or unlike Node.
// Its modules copy each other's exports as they load, so the order matters.
const percent = require("whatwg-url/lib/percent-encoding");
percent.utf8PercentEncodeCodePoint = (point, isEncoded) => {
  if (point > 0x7f) return encodeURIComponent(String.fromCodePoint(point));
  return isEncoded(point) ? escapeAscii(point) : String.fromCharCode(point);
};

const escapeAscii = (point) => `%${point.toString(16).toUpperCase().padStart(2, "0")}`;
const escapeField = (text) =>
  encodeURIComponent(text)
    .replace(/[!'()~]/g, (character) => escapeAscii(character.charCodeAt(0)))
    .replaceAll("%20", "+");

const form = require("whatwg-url/lib/urlencoded");
form.serializeUrlencoded = (pairs) =>
  pairs.map(([name, value]) => `${escapeField(name)}=${escapeField(value)}`).join("&");

const { URL, URLSearchParams } = require("whatwg-url");

// A URL's query is written when it is next read, and not at each change of its parameters.
require("whatwg-url/lib/URLSearchParams-impl").implementation.prototype._updateSteps = function () {
  if (!this._url) return;
  const record = this._url._url;
  const set = (value) =>
    Object.defineProperty(record, "query", { __proto__: null, value, writable: true });
  const get = () => set(form.serializeUrlencoded(this._list) || null).query;
  Object.defineProperty(record, "query", { __proto__: null, get, set });
};

const withCode = (error, input) =>
  error instanceof TypeError ? Object.assign(error, { code: "ERR_INVALID_URL", input }) : error;

const inner = require("whatwg-url/lib/URL-impl");
inner.implementation = class extends inner.implementation {
  constructor(global, given) {
    try {
      super(global, given);
    } catch (error) {
      throw withCode(error, given[0]);
    }
  }

  get href() {
    return super.href;
  }

  set href(text) {
    try {
      super.href = text;
    } catch (error) {
      throw withCode(error, text);
    }
  }
};

globalThis.URL = URL;
globalThis.URLSearchParams = URLSearchParams;
