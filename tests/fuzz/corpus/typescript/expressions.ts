const f = async <
  T,>(a: T): {
} => <T>{ a: a! } satisfies U
x = a < b || c > (d) ? await f<T>(`${y as const}`) : t<T>`z` as T
[x] = f?.<1>(/a/)
