@a.b @c<T>(1) class A { @d static x = this; @d #m() {} @d get [k]() {} static accessor #y }
const B = @(e) class { @d accessor "z": [readonly?: 1] = [] };
