enum E { A, 'b-é' = 'b', C = -1, D }
const enum E { F = A | 1 as number, }
