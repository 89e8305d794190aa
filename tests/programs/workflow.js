// A random workflow, fixed by its seed, whose outcome does not depend on which call answers first.
// It also tells the host what order, time and chance it saw, so a replay that differs diverges.
async function main(seed) {
  const pick = (path, count) => {
    let hash = seed;
    for (const c of path) hash = Math.imul(hash ^ c.charCodeAt(0), 0x5bd1e995) ^ (hash >>> 13);
    return (hash >>> 8) % count;
  };
  const seen = [];

  async function step(path) {
    const children = () => Array.from({ length: 2 + pick(`${path}#`, 2) }, (_, i) => path + i);
    const kinds = [
      async () => (await Promise.all(children().map(step))).join("+"),
      async () => {
        let text = "";
        for (const child of children()) text += await step(child);
        return text;
      },
      () => t.work(path),
      () => t.fail(path).catch((error) => error.message),
      () => t.now(path),
      () => new Promise((resolve) => setTimeout(resolve, pick(path, 3), path)),
      () => t.work(path).finally(() => console.log(path)),
    ];
    const kind =
      path.length < 2 ? pick(path, 2) : path.length > 3 ? 2 + pick(path, 5) : pick(path, 7);
    const value = await kinds[kind]();
    seen.push([path, Date.now(), Math.random()]);
    if (pick(`${path}?`, 3) === 0) await t.witness(seen);
    return value;
  }
  return await step("r");
}
