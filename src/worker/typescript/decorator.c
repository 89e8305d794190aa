/*
 * Standard decorators and `accessor` fields, with the behaviour of tsc's ES2022 output.
 *
 * No code may move to another line, so a member's decorators become the computed name of a spare
 * method, which evaluates them where they stand and in order. The class's first static block then
 * applies them and deletes that method. Shortened, with $class$ as the object of `runtime`:
 *
 *     @a                let A=(($class$,A)=>($class$.decorators=[a],
 *     class A {         {"A":class {static{A=$class$.decorate(this)}
 *         @b            static[$class$.member([b],"field")](){}
 *         x = 1         [$class$.key("x")] = $class$.init(0,this,1);
 *     }                 }},A))(<runtime>);
 */
#include "worker/typescript/stripper.h"

#include <stdio.h>

/* The variable that holds a class once it is decorated. Its offset keeps it apart from others. */
#define SELF "$self$%u"

static const char runtime[] =
    "new class{"
    "kind='class';decorators=[];extras=[];"
    "members=[];staticExtras=[];instanceExtras=[];spare=Symbol();"
    "bind(object,key){return object[key].bind(object)}"
    "check(f){"
    "  if(typeof f!='function')throw new TypeError('Function expected');"
    "  return f}"
    "run(extras,self){for(const f of extras)f.call(self)}"
    "member(decorators,kind,isStatic,name,access){"
    "  let extras=isStatic?this.staticExtras:this.instanceExtras;"
    "  if(kind=='field'||kind=='accessor')extras=[];"
    "  this.members.push({decorators,kind,isStatic,name,access,extras,inits:[]});"
    "  return this.spare}"
    "key(key){"
    "  const m=this.members.at(-1);"
    "  m.key=typeof key=='symbol'?key:`${key}`;"
    "  m.name?\?=m.key;"
    "  return m.key}"
    "context({kind,name,isStatic,access}){"
    "  if(kind=='class')return{kind,name};"
    "  const own={has:o=>name in o,get:o=>o[name],set:(o,v)=>{o[name]=v},...access};"
    "  if(kind=='setter')delete own.get;"
    "  if(kind=='getter'||kind=='method')delete own.set;"
    "  return{kind,name,static:isStatic,private:!!access,access:own}}"
    "apply(m,d,metadata){"
    "  const part={getter:'get',setter:'set'}[m.kind]||'value';"
    "  let done=false;"
    "  const addInitializer=f=>{"
    "    if(done)throw new TypeError('Cannot add initializers after decoration has completed');"
    "    m.extras.push(this.check(f))};"
    "  for(const decorator of m.decorators.reverse()){"
    "    const value=m.kind=='accessor'?{get:d.get,set:d.set}:d[part];"
    "    const r=decorator(value,{...this.context(m),metadata,addInitializer});"
    "    if(r===void 0)continue;"
    "    if(m.kind=='field')m.inits.unshift(this.check(r));"
    "    else if(m.kind!='accessor')d[part]=this.check(r);"
    "    else if(!r||typeof r!='object')throw new TypeError('Object expected');"
    "    else{"
    "      for(const p of['get','set'])if(r[p]!==void 0)d[p]=this.check(r[p]);"
    "      if(r.init!==void 0)m.inits.unshift(this.check(r.init))}}"
    "  done=true;"
    "  return d}"
    "applyToMethod(m,target,metadata){"
    "  m.descriptor=Object.getOwnPropertyDescriptor(target,m.key);"
    "  if(m.access){"
    "    delete target[m.key];"
    "    for(const[p,prefix]of[['value',''],['get','get '],['set','set ']])"
    "      if(m.descriptor[p])Object.defineProperty(m.descriptor[p],'name',{value:prefix+m.name})}"
    "  this.apply(m,m.descriptor,metadata);"
    "  if(!m.access)Object.defineProperty(target,m.key,m.descriptor)}"
    "decorate(original,hasStaticPrivate){"
    "  delete original[this.spare];"
    "  this.original=original;"
    "  this.name=original.name;"
    "  const key=[this,...this.members].some(m=>m.decorators.length)?Symbol.metadata:void 0;"
    "  const metadata=key&&Object.create(Object.getPrototypeOf(original)[key]??null);"
    "  const rank=m=>(m.kind=='field')*2+!m.isStatic;"
    "  for(const m of[...this.members].sort((a,b)=>rank(a)-rank(b)))"
    "    if(m.kind=='field')this.apply(m,{},metadata);"
    "    else this.applyToMethod(m,m.isStatic?original:original.prototype,metadata);"
    "  const{value}=this.apply(this,{value:original},metadata);"
    "  if(hasStaticPrivate&&value!==original)"
    "    throw new TypeError('a decorator cannot replace a class that has static #members');"
    "  if(key)Object.defineProperty(value,key,"
    "    {value:metadata,enumerable:true,configurable:true,writable:true});"
    "  return value}"
    "init(index,self,value){return this.members[index].inits.reduce((v,f)=>f.call(self,v),value)}"
    "}";

struct decorated_class {
    struct stripper *stripper;
    char self[24];
    unsigned count; /* Of the members that the runtime knows so far. */
};

/* A member that has decorators, or is an `accessor` field. */
struct class_member {
    const struct syntax_node *node;
    const struct syntax_node *name;
    const struct syntax_node *decorators; /* The first one, or NULL. */
    const char *kind;                     /* As in a decorator's context. */
    const char *prefix;                   /* "static " or "". */
    unsigned index;
    bool is_static, is_private, is_accessor;
};

static bool is_class(const struct syntax_node *node)
{
    return node->kind == NODE_CLASS || node->kind == NODE_ABSTRACT_CLASS ||
           node->kind == NODE_CLASS_EXPRESSION;
}

static const struct syntax_node *first_decorator(const struct syntax_node *node)
{
    const struct syntax_node *first = node_first(node);
    return first && first->kind == NODE_DECORATOR ? first : NULL;
}

/* As in a call, `@a.b` has `a` as its `this`. */
static void bind_decorator(struct edits *edits, const struct syntax_node *value)
{
    if (value->kind == NODE_PARENTHESES)
        value = node_next(node_first(value));
    if (value->kind != NODE_MEMBER)
        return;
    const struct syntax_node *property = node_last_token(value);
    edit_insert(edits, value->start, "$class$.bind(");
    edit_put(edits, property[-1].start, ',');
    edit_insert(edits, property->start, "\"");
    edit_close(edits, property->end, "\")");
}

/* Turns a run of decorators into the elements of an array, between `open` and `close`. */
static void list_decorators(struct edits *edits, const struct syntax_node *first, const char *open,
                            const char *close)
{
    const struct syntax_node *last = first;
    while (node_next(last)->kind == NODE_DECORATOR)
        last = node_next(last);
    edit_insert(edits, first->start, open);
    edit_close(edits, last->end, "%s", close);
    for (const struct syntax_node *node = first; node <= last; node += node->size) {
        edit_put(edits, node->start, node == first ? ' ' : ',');
        bind_decorator(edits, node_next(node_first(node)));
    }
}

/* A private method cannot be redefined, so it takes a symbol as its name and these lead to it. */
static void add_private_forwarders(const struct class_member *member, struct span name,
                                   struct buf *code)
{
    bool is_method = strcmp(member->kind, "method") == 0;
    if (is_method || member->is_accessor || strcmp(member->kind, "getter") == 0)
        buf_printf(code, "%sget %.*s(){return $class$.members[%u].descriptor.%s}", member->prefix,
                   SPAN_ARGS(name), member->index, is_method ? "value" : "get.call(this)");
    if (member->is_accessor || strcmp(member->kind, "setter") == 0)
        buf_printf(code, "%sset %.*s(v){$class$.members[%u].descriptor.set.call(this,v)}",
                   member->prefix, SPAN_ARGS(name), member->index);
}

static int register_member(struct stripper *stripper, const struct class_member *member)
{
    static const char open[] = ";static[$class$.member([";
    struct span name = node_text(stripper, member->name);
    auto_buf struct buf close = { 0 };
    buf_printf(&close, "],'%s',%s", member->kind, member->is_static ? "true" : "false");
    if (member->is_private)
        buf_printf(&close, ",'%.*s',{has:o=>%.*s in o,get:o=>o.%.*s,set:(o,v)=>{o.%.*s=v}}",
                   SPAN_ARGS(name), SPAN_ARGS(name), SPAN_ARGS(name), SPAN_ARGS(name));
    buf_add_str(&close, ")](){}");
    if (member->is_private)
        add_private_forwarders(member, name, &close);
    if (close.failed)
        return -ENOMEM;

    if (member->decorators)
        list_decorators(&stripper->edits, member->decorators, open, close.data);
    else
        edit_printf(&stripper->edits, member->node->start, "%s%s", open, close.data);
    return 0;
}

/* Passes the member's name through the runtime, which so learns it however it is written. */
static void rewrite_name(struct stripper *stripper, const struct class_member *member)
{
    struct edits *edits = &stripper->edits;
    const struct syntax_node *name = member->name;
    if (member->is_private && member->node->kind == NODE_FIELD && !member->is_accessor)
        return;

    edit_printf(edits, name->start, "%s[$class$.key(", member->is_accessor ? "get" : "");
    edit_close(edits, name->end, ")]");
    if (member->is_private) {
        blank_node(stripper, name);
        edit_insert(edits, name->start, "Symbol()");
    } else if (name->kind == NODE_PROPERTY_NAME) {
        edit_insert(edits, name->start, "\"");
        edit_close(edits, name->end, "\"");
    } else if (is_token(stripper, node_first(name), "[")) {
        edit_insert(edits, name->start, "...");
    }
}

/* Completes the getter that rewrite_name() opens, and leaves the field's value to its storage. */
static void add_storage(struct edits *edits, const struct class_member *member)
{
    const char *owner = member->is_static ? "$class$.original" : "this";
    unsigned index = member->index;
    edit_close(edits, member->name->end,
               "(){return %s.#$value$%u}%sset[$class$.members[%u].key](v){%s.#$value$%u=v}"
               "%s#$value$%u",
               owner, index, member->prefix, index, owner, index, member->prefix, index);
}

/* What addInitializer() added runs once the field exists, so it is the next field's value. */
static void rewrite_value(const struct decorated_class *class, const struct class_member *member)
{
    struct edits *edits = &class->stripper->edits;
    const struct syntax_node *value = node_child(member->node, ROLE_VALUE);
    const char *self = member->is_static ? class->self : "this";
    unsigned index = member->index;
    edit_close(edits, member->node->end,
               ");%s#$extras$%u=$class$.run($class$.members[%u].extras,%s);", member->prefix, index,
               index, self);
    if (value)
        edit_printf(edits, value->start, "$class$.init(%u,%s,", index, self);
    else
        edit_close(edits, member->node->end, "=$class$.init(%u,%s", index, self);
}

static const char *member_kind(const struct stripper *stripper, const struct syntax_node *node)
{
    if (node->kind == NODE_FIELD)
        return child_token(stripper, node, "accessor") ? "accessor" : "field";
    if (child_token(stripper, node, "get"))
        return "getter";
    return child_token(stripper, node, "set") ? "setter" : "method";
}

/* The grammar takes a `get` or `set` that ends a line for a field, which would get the decorators.
 */
static bool is_split_from_method(const struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *name = node_child(node, ROLE_NAME);
    return node->kind == NODE_FIELD && name->end == node->end &&
           text_among(node_text(stripper, name), "get set") && node_next(node)->kind == NODE_METHOD;
}

static int rewrite_member(struct decorated_class *class, const struct syntax_node *node,
                          const struct syntax_node *decorators)
{
    struct stripper *stripper = class->stripper;
    bool is_removed = child_token(stripper, node, "abstract declare");
    if (decorators && (is_removed || is_constructor(stripper, node)))
        return refuse(stripper, decorators->start,
                      "a constructor, or an abstract or declared field, cannot have decorators");
    if (is_removed)
        return 0;
    if (decorators && is_split_from_method(stripper, node))
        return refuse(stripper, node_child(node, ROLE_NAME)->start,
                      "a decorated 'get' or 'set' must be on the line of its member's name");

    struct class_member member = {
        .node = node,
        .name = node_child(node, ROLE_NAME),
        .decorators = decorators,
        .kind = member_kind(stripper, node),
        .index = class->count++,
        .is_static = child_token(stripper, node, "static"),
        .is_accessor = child_token(stripper, node, "accessor"),
    };
    member.prefix = member.is_static ? "static " : "";
    member.is_private = member.name->kind == NODE_PRIVATE_NAME;
    if (register_member(stripper, &member) < 0)
        return -ENOMEM;

    /* These may all end at one offset, so the outermost goes first. */
    if (node->kind == NODE_FIELD)
        rewrite_value(class, &member);
    if (member.is_accessor)
        add_storage(&stripper->edits, &member);
    rewrite_name(stripper, &member);
    return 0;
}

static bool is_rewritten_field(const struct stripper *stripper, const struct syntax_node *node)
{
    return node->kind == NODE_FIELD &&
           (first_decorator(node) || child_token(stripper, node, "accessor"));
}

/* The grammar puts a field's decorators inside it, and a method's in front of it. */
static int rewrite_members(struct decorated_class *class, const struct syntax_node *body)
{
    const struct syntax_node *pending = NULL;
    for (each_child(node, body)) {
        int result = 0;
        if (node->kind == NODE_DECORATOR) {
            pending = pending ?: node;
        } else if (pending) {
            result = rewrite_member(class, node, pending);
            pending = NULL;
        } else if (is_rewritten_field(class->stripper, node)) {
            result = rewrite_member(class, node, first_decorator(node));
        }
        if (result < 0)
            return result;
    }
    return 0;
}

/* They stay on the original class, where the name of its replacement would not find them. */
static bool has_static_private(const struct stripper *stripper, const struct syntax_node *body)
{
    for (each_child(member, body)) {
        if (node_child_of_kind(member, NODE_PRIVATE_NAME) &&
            child_token(stripper, member, "static"))
            return true;
    }
    return false;
}

/* The grammar reads on from `export default class {}` into a next line that opens a bracket. */
static bool is_default_export(const struct syntax_node *class)
{
    return node_parent(node_outermost(class))->kind == NODE_EXPORT;
}

/* The name that JavaScript gives a class without one, from where it stands. */
static struct span implied_name(const struct stripper *stripper, const struct syntax_node *class)
{
    const struct syntax_node *parent = node_parent(class);
    if (is_default_export(class))
        return span_of("default");
    if (class->role != ROLE_VALUE && parent->kind != NODE_ASSIGNMENT)
        return span_of("");
    const struct syntax_node *name = node_child(parent, ROLE_NAME) ?: parent + 1;
    bool is_word = name->kind == NODE_IDENTIFIER || name->kind == NODE_PROPERTY_NAME;
    return is_word ? node_text(stripper, name) : span_of("");
}

/* Decorators may come before `export`, so the statement's keywords are written anew. */
static void rewrite_statement(struct stripper *stripper, const struct syntax_node *statement,
                              const struct syntax_node *name)
{
    struct edits *edits = &stripper->edits;
    const struct syntax_node *export = child_token(stripper, statement, "export");
    const struct syntax_node *as_default = child_token(stripper, statement, "default");
    if (export)
        edit_blank(edits, export->start, (as_default ?: export)->end);
    if (!name) {
        edit_insert(edits, statement->start, "export default");
        edit_close(edits, statement->end, ";");
        return;
    }

    struct span text = node_text(stripper, name);
    edit_printf(edits, statement->start, "let %.*s=", SPAN_ARGS(text));
    if (export && node_parent(statement)->kind == NODE_PROGRAM)
        edit_close(edits, statement->end, "export{%.*s%s};", SPAN_ARGS(text),
                   as_default ? " as default" : "");
    edit_close(edits, statement->end, ";");
}

/* The class loses its name to a parameter, so that its own code sees the decorated class. */
static int rewrite_class(struct stripper *stripper, const struct syntax_node *node,
                         const struct syntax_node *whole, const struct syntax_node *decorators)
{
    struct edits *edits = &stripper->edits;
    const struct syntax_node *name = node_child(node, ROLE_NAME),
                             *body = node_child(node, ROLE_BODY);
    struct span title = name ? node_text(stripper, name) : implied_name(stripper, node);
    struct span variable = name ? title : span_of("$unnamed$");
    struct decorated_class class = { .stripper = stripper };
    snprintf(class.self, sizeof(class.self), SELF, node->start);

    if (whole != node || node->kind != NODE_CLASS_EXPRESSION)
        rewrite_statement(stripper, whole, name);
    else if (is_default_export(node))
        edit_close(edits, node->end, ";");
    edit_printf(edits, whole->start, "((($class$,%s,%.*s)=>(", class.self, SPAN_ARGS(variable));
    edit_put(edits, body->end - 1, ';');
    edit_close(edits, body->end, "static{$class$.run($class$.extras,%s)}}},%s))(%s))", class.self,
               class.self, runtime);
    stripper->types.budget -= (int64_t)sizeof(runtime);
    if (decorators) {
        list_decorators(edits, decorators, "$class$.decorators=[", "],");
        stripper->decorated_end = MAX(stripper->decorated_end, node->end);
    }

    edit_printf(edits, child_token(stripper, node, "class")->start, "{\"%.*s\":", SPAN_ARGS(title));
    if (name)
        blank_node(stripper, name);
    edit_blank(edits, body->start, body->start + 1);
    edit_printf(edits, body->start,
                "{static{%s=%.*s=$class$.decorate(this,%d);$class$.run($class$.staticExtras,%s)}"
                "#$extras$=$class$.run($class$.instanceExtras,this);",
                class.self, SPAN_ARGS(variable), has_static_private(stripper, body), class.self);
    return rewrite_members(&class, body);
}

/* The class moves into an arrow function, which cannot suspend the function around it. */
static int check_suspension(struct stripper *stripper, const struct syntax_node *whole)
{
    const struct syntax_node *node = whole;
    while (node <= node_last_token(whole) && --stripper->types.budget >= 0) {
        if (is_token(stripper, node, "await yield"))
            return refuse(stripper, node->start,
                          "'await' and 'yield' are not supported in the decorators, base or member "
                          "names of this class: put the value in a variable first");
        node += node_is_function(node) ? node->size : 1;
    }
    return 0;
}

static bool needs_rewriting(const struct stripper *stripper, const struct syntax_node *body)
{
    for (each_child(member, body)) {
        if (member->kind == NODE_DECORATOR || is_rewritten_field(stripper, member))
            return true;
    }
    return false;
}

int rewrite_decorated(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *class = node;
    if (node->kind == NODE_EXPORT)
        class = node_child(node, ROLE_DECLARATION) ?: node_child(node, ROLE_VALUE);
    if (!class || !is_class(class) || class->is_ambient)
        return VISIT_CHILDREN;
    if (class != node && first_decorator(node) && first_decorator(class))
        return refuse(stripper, class->start,
                      "decorators go before 'export' or after it, not both");

    const struct syntax_node *decorators = first_decorator(node) ?: first_decorator(class);
    if (!decorators && !needs_rewriting(stripper, node_child(class, ROLE_BODY)))
        return VISIT_CHILDREN;
    int result = check_suspension(stripper, node);
    if (result < 0)
        return result;
    return rewrite_class(stripper, class, node, decorators);
}

/* By now every decorator that stands where it may has lost its "@". */
int visit_decorator(struct stripper *stripper, const struct syntax_node *node)
{
    if (node_parent(node)->kind == NODE_PARAMETER)
        return refuse(stripper, node->start,
                      "parameter decorators are not supported: they need experimentalDecorators");
    if (node->is_ambient || stripper->edits.text.data[node->start] == '@')
        return refuse(stripper, node->start, "a decorator is not allowed here");
    return VISIT_CHILDREN;
}

/* In a static field or block, `this` is the class that the class's decorators returned. */
int visit_this(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *owner = node;
    for (; owner->up > 0; owner = climb(stripper, owner)) {
        enum node_kind kind = node_parent(owner)->kind;
        if (kind == NODE_STATIC_BLOCK || (kind == NODE_FIELD && owner->role == ROLE_VALUE))
            break;
        if (kind == NODE_FUNCTION || kind == NODE_FUNCTION_EXPRESSION ||
            (kind == NODE_METHOD && owner->role != ROLE_NAME))
            return SKIP_CHILDREN;
    }
    const struct syntax_node *member = node_parent(owner),
                             *class = node_parent(node_parent(member));
    stripper->types.budget -= owner->up; /* For the search among its children. */
    if (owner->up == 0 || !child_token(stripper, member, "static"))
        return SKIP_CHILDREN;
    if (first_decorator(class) ||
        (node_parent(class)->kind == NODE_EXPORT && first_decorator(node_parent(class)))) {
        blank_node(stripper, node);
        edit_printf(&stripper->edits, node->start, SELF, class->start);
    }
    return SKIP_CHILDREN;
}
