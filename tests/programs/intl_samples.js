// The body of a function, for Node and Cordon alike: `input.count` seeded uses of Intl.
let state = input.seed;
const random = () => {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32;
};
const pick = (list) => list[Math.floor(random() * list.length)];
const word = (words) => pick(words.split(" "));
const some = (choices, share = 0.3) =>
  Object.fromEntries(
    Object.entries(choices)
      .filter(() => random() < share)
      .map(([name, values]) => [name, Array.isArray(values) ? pick(values) : word(values)]),
  );

const LOCALES =
  "en-US en-US en-US en-GB en-CA en-AU en-IN de-DE de-CH fr-FR fr-CA es-ES es-MX it-IT pt-BR nl-NL" +
  " sv-SE pl-PL ru-RU tr-TR ja-JP ko-KR zh-CN hi-IN ar-EG th-TH";
const ZONES =
  "UTC America/New_York America/Los_Angeles America/Sao_Paulo America/Mexico_City Europe/London" +
  " Europe/Berlin Africa/Cairo Asia/Kolkata Asia/Tokyo Asia/Almaty Australia/Sydney";
const WORDS = "a A b Z ä å é e 10 9 file2 file10 ß ss ı i ç Ñ 中 あ ア -x".split(" ");

const number = () =>
  pick([
    0,
    1,
    2,
    -1,
    0.5,
    2.5,
    1.005,
    Math.round((random() - 0.2) * 10 ** pick([3, 5, 8, 12])) / 100,
  ]);
const time = () => Math.floor(random() * 2e12);
const words = () => WORDS.filter(() => random() < 0.3);

const digits = () =>
  some({
    maximumFractionDigits: [2, 3, 4],
    minimumFractionDigits: [0, 1, 2],
    signDisplay: "always exceptZero never negative",
    roundingMode: "ceil floor trunc halfEven",
    useGrouping: [true, false, "min2"],
  });
const formatNumber = (locale, options, value) => value.toLocaleString(locale, options);
const formatDate = (locale, options, value) =>
  new Intl.DateTimeFormat(locale, options).format(value);

// Each gives its options and value, and then uses them.
const KINDS = {
  decimal: [
    () => ({ ...digits(), ...some({ maximumSignificantDigits: [1, 3] }) }),
    number,
    formatNumber,
  ],
  percent: [() => ({ style: "percent", ...digits() }), number, formatNumber],
  currency: [
    () => ({
      style: "currency",
      currency: word("USD EUR GBP JPY INR CHF"),
      ...some({ currencyDisplay: "code name narrowSymbol", currencySign: "accounting" }),
      ...digits(),
    }),
    number,
    formatNumber,
  ],
  unit: [
    () => ({
      style: "unit",
      unit: word("kilometer kilometer-per-hour megabyte celsius hour liter"),
      ...some({ unitDisplay: "long narrow" }),
    }),
    number,
    formatNumber,
  ],
  notation: [
    () => ({ notation: word("compact compact scientific"), ...some({ compactDisplay: "long" }) }),
    number,
    formatNumber,
  ],
  plainDate: [
    () => ({ timeZone: word(ZONES) }),
    time,
    (locale, options, value) => new Date(value).toLocaleString(locale, options),
  ],
  styledDate: [
    () => ({
      timeZone: word(ZONES),
      ...some({ dateStyle: "full long medium short", timeStyle: "full long medium short" }, 0.7),
    }),
    time,
    formatDate,
  ],
  dateFields: [
    () => ({
      timeZone: word(ZONES),
      ...some({ year: "numeric 2-digit", day: "numeric 2-digit" }, 0.7),
      month: word("numeric 2-digit short long"),
      ...some({ weekday: "short long" }),
    }),
    time,
    formatDate,
  ],
  timeFields: [
    () => ({
      timeZone: word(ZONES),
      hour: word("numeric 2-digit"),
      minute: "2-digit",
      ...some({ second: "2-digit", hourCycle: "h12 h23", timeZoneName: "short long shortOffset" }),
    }),
    time,
    // Node 22 leaves a narrow space in the parts alone. Node 26 has a plain one there too.
    (locale, options, value) =>
      new Intl.DateTimeFormat(locale, options)
        .formatToParts(value)
        .map((part) => `${part.type}:${part.value.replaceAll("\u202f", " ")}`),
  ],
  collator: [
    () => some({ numeric: [true], sensitivity: "base accent case", caseFirst: "upper" }),
    words,
    (locale, options, list) => list.toSorted((a, b) => a.localeCompare(b, locale, options)),
  ],
  plural: [
    () => some({ type: "ordinal", minimumFractionDigits: [1] }),
    () => pick([0, 1, 2, 3, 5, 11, 21, 22, 1.5, 1e6]),
    (locale, options, value) => new Intl.PluralRules(locale, options).select(value),
  ],
  relative: [
    () => some({ numeric: "auto", style: "short narrow" }, 0.5),
    () => [pick([-30, -2, -1, 0, 1, 1.5, 1200]), word("second hours day week month year")],
    (locale, options, value) => new Intl.RelativeTimeFormat(locale, options).format(...value),
  ],
  list: [
    () => some({ type: "disjunction unit", style: "short narrow" }, 0.5),
    words,
    (locale, options, list) => new Intl.ListFormat(locale, options).format(list),
  ],
  segments: [
    () => some({ granularity: "word sentence" }, 0.7),
    () => `${words().join(" ")}. It's 3.5 👨‍👩‍👧 e\u0301! 今日は晴れです。สวัสดีครับ`,
    (locale, options, text) =>
      [...new Intl.Segmenter(locale, options).segment(text)].map((one) => one.segment),
  ],
};

const samples = Array.from({ length: input.count }, () => {
  const kind = pick(Object.keys(KINDS));
  const [makeOptions, makeValue, use] = KINDS[kind];
  const sample = { kind, locale: word(LOCALES), options: makeOptions(), value: makeValue() };
  return { ...sample, result: use(sample.locale, sample.options, sample.value) };
});
