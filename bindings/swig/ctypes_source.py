"""Writes the interface's constants and structs for ctypes. The benchmark loads any build of the library with them."""

from collections.abc import Iterator

from declarations import Array, CType, Interface, Named, Pointer


def spell(ctype: CType, interface: Interface) -> str:
    structs = {struct.name for struct in interface.structs}
    aliases = {alias.name: alias.type for alias in interface.aliases}
    match ctype:
        case Pointer(Named(name)) if name in structs:
            return f"ctypes.POINTER({name})"
        case Pointer(target):
            return "ctypes.c_char_p" if target == Named("char") else "ctypes.c_void_p"
        case Array(element, length):
            return f"{spell(element, interface)} * {length}"
        case Named(name) if name in aliases:
            return spell(aliases[name], interface)
        case Named(name):
            return name if name in structs else f"ctypes.c_{name if name == 'size_t' else name.removesuffix('_t')}"


def lines(interface: Interface) -> Iterator[str]:
    yield from ["import ctypes", ""]
    yield from (f"{constant.name} = {constant.value}" for constant in interface.constants)
    for struct in interface.structs:
        yield from ["", "", f"class {struct.name}(ctypes.Structure):", "    _fields_ = ("]
        yield from (f'        ("{field.name}", {spell(field.type, interface)}),' for field in struct.fields)
        yield "    )"
