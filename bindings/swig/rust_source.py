"""Writes the interface as Rust."""

import re
from collections.abc import Iterator

from declarations import VOID, Array, CType, Declaration, Function, Interface, Named, Pointer, Struct

PRIMITIVES = {"size_t": "usize", "float": "f32", "double": "f64"}


def spell(ctype: CType) -> str:
    match ctype:
        case Pointer(target, to_const):
            return f"*{'const' if to_const else 'mut'} {spell(target)}"
        case Array(element, length):
            return f"[{spell(element)}; {length}]"
        case Named("void" | "char" | "int" as name):
            return f"std::os::raw::c_{name}"
        case Named(name):
            if integer := re.fullmatch(r"(u?)int(\d+)_t", name):
                return f"{integer[1] or 'i'}{integer[2]}"
            return PRIMITIVES.get(name, name)


def doc_comment(declaration: Declaration, indent: str = "") -> list[str]:
    # Outside code, rustdoc would take an index for a link.
    text = re.sub(
        r"`[^`]*`|\[(\w+)\]", lambda found: rf"\[{found[1]}\]" if found[1] else found[0], "\n".join(declaration.comment)
    )
    return [f"{indent}/// {line}".rstrip() for line in text.splitlines()]


def handle_lines(handle: Declaration) -> Iterator[str]:
    yield "#[repr(C)]"
    yield f"pub struct {handle.name} {{"
    yield "    _opaque: [u8; 0],"
    yield "    _foreign: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,"
    yield "}"


def struct_lines(struct: Struct) -> Iterator[str]:
    yield from ["#[repr(C)]", "#[derive(Clone, Copy, Debug)]", f"pub struct {struct.name} {{"]
    for field in struct.fields:
        yield from doc_comment(field, "    ")
        yield f"    pub {field.name}: {spell(field.type)},"
    zeroed = "unsafe { std::mem::zeroed() }"
    default = f"Self {{ size: std::mem::size_of::<Self>(), ..{zeroed} }}" if struct.states_its_size else zeroed
    yield from ["}", "", f"impl Default for {struct.name} {{", "    fn default() -> Self {"]
    yield "        // SAFETY: zero is a value of every number and raw pointer."
    yield from [f"        {default}", "    }", "}"]


def function_lines(function: Function) -> Iterator[str]:
    yield f"    pub fn {function.name}("
    yield from (f"        {parameter.name}: {spell(parameter.type)}," for parameter in function.parameters)
    yield "    );" if function.result == VOID else f"    ) -> {spell(function.result)};"


def lines(interface: Interface) -> Iterator[str]:
    for constant in interface.constants:
        yield from ["", *doc_comment(constant), f"pub const {constant.name}: i32 = {constant.value};"]
    for alias in interface.aliases:
        yield from ["", *doc_comment(alias), f"pub type {alias.name} = {spell(alias.type)};"]
    for handle in interface.handles:
        yield from ["", *doc_comment(handle), *handle_lines(handle)]
    for struct in interface.structs:
        yield from ["", *doc_comment(struct), *struct_lines(struct)]
    yield from ["", 'extern "C" {']
    for function in interface.functions:
        yield from ["", *doc_comment(function, "    "), *function_lines(function)]
    yield "}"
