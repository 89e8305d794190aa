class A extends class { static get
#a() {} } { b = `${class { set
["c"](v) {} }}` }
