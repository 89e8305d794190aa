abstract class A<T> extends B<T> implements I {
  abstract a?: T; declare b: 1; [k: string]: any
  private static readonly c!: T
  f(): void; f(this: A<T>, d?) {}
  constructor(public e: T, readonly g = 1) { super() }
}
