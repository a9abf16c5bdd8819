"""Finding the counters and logs that code adds to and never reads. They cannot affect a result, so keys omit them.

Only a few plain statements are recognised. Any other use of a name is a read, which at worst costs a cache miss.
"""

import dis
import functools
import inspect
import re
from collections import Counter, defaultdict, deque
from types import CodeType, FunctionType

COUNTER_TYPES = frozenset({int, list, set, deque, dict, defaultdict, Counter})  # Adding to these runs no user code.

# These patterns match the output of `_bytecode_text` for `x.append(...)`, `x[key] += 1`, `x += 1`, and `.x += 1`.
_APPEND = r"ATTR:(?:append|add|extend) "
_KEY = r"(?:CONST:|LOAD_FAST:\S+) (?:CONST: BINARY_SUBSCR: )*"
_ADD_ONE = r"CONST: BINARY_OP:\+= "
_ADD_INSIDE = rf"(?={_APPEND}|{_KEY}COPY:2 COPY:2 BINARY_SUBSCR: {_ADD_ONE}SWAP:3 SWAP:2 STORE_SUBSCR: )"
_VARIABLE = re.compile(rf"VARIABLE:(\S+) (?:{_ADD_INSIDE}|{_ADD_ONE}STORE_(?:GLOBAL|DEREF):\1 )")
_ATTRIBUTE = rf"(?:COPY:1 )?ATTR:(\S+) (?:{_ADD_INSIDE}|{_ADD_ONE}SWAP:2 STORE_ATTR:\1 )"
_WORDS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_CLASSDEREF"), "VARIABLE"),
    **dict.fromkeys(("LOAD_FROM_DICT_OR_DEREF", "LOAD_FROM_DICT_OR_GLOBALS"), "VARIABLE"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"), "ATTR"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "CONST"),
    "LOAD_FAST_BORROW": "LOAD_FAST",
}
_FIELD = re.compile(r"\.(\w+)(?=[^{]*})")  # As in "{0.name}".format(value).
# With any of these, code can read a name without spelling it out.
_REFLECTION = frozenset(
    {
        *("eval", "exec", "globals", "locals", "vars", "__dict__"),
        *("getattr", "attrgetter", "asdict", "astuple", "MATCH_CLASS"),
    }
)


def is_read(name: str, reads: frozenset[str] | set[str]) -> bool:
    """Return whether code that reads the names in `reads` may read `name`, directly or through reflection."""
    return name in reads or not _REFLECTION.isdisjoint(reads)


@functools.lru_cache(maxsize=1024)
def names_read(code: CodeType) -> frozenset[str]:
    """Return the variables and attributes that `code`, or code nested in it, uses other than by adding to them."""
    rest = re.sub(_ATTRIBUTE, "", _VARIABLE.sub("", _bytecode_text(code)))
    in_templates = [name for text in code.co_consts if type(text) is str for name in _FIELD.findall(text)]
    inner = [names_read(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(re.findall(r"(?<!\S)(?:VARIABLE:|ATTR:|(?=MATCH_CLASS))([^\s:]+)", rest)).union(
        in_templates, *inner
    )


@functools.lru_cache(maxsize=1024)
def counter_attributes(owner: FunctionType | type) -> frozenset[str]:
    """Return the attributes of `owner`, a function or a class, that every call adds to before any branch.

    For a class, these include the attributes of its instances.
    """
    methods: list[object] = [owner]
    mentioned: set[str] = set()
    if isinstance(owner, type):
        methods = [inspect.getattr_static(owner, name, None) for name in ("__call__", "forward")]
        for base in owner.__mro__:  # A library's code is not followed, so what a base class reads is checked here.
            if base.__module__ != owner.__module__:
                mentioned.update(name for member in vars(base).values() for name in _names_in(member))
    found: set[str] = set()
    for method in methods:
        if isinstance(function := getattr(method, "__wrapped__", method), FunctionType):
            code = function.__code__
            holders = f"VARIABLE:{re.escape(owner.__name__)} "
            if isinstance(owner, type) and code.co_argcount:
                me = f"(?:LOAD_FAST|VARIABLE):{code.co_varnames[0]} "
                holders += f"|{me}(?:ATTR:__class__ )?|VARIABLE:type {me}(?:PRECALL:1 )?CALL:1 "
            opening = re.split("JUMP|FOR_ITER|RETURN", _bytecode_text(code))[0]
            found.update(re.findall(f"(?:{holders}){_ATTRIBUTE}", opening))
    return frozenset(found - mentioned)


def _names_in(member: object) -> tuple[str, ...]:
    function = member.fget if isinstance(member, property) else member
    return function.__code__.co_names if isinstance(function, FunctionType) else ()


def _bytecode_text(code: CodeType) -> str:
    """Return the bytecode as words, such as `VARIABLE:calls ATTR:append `, that are alike in Python 3.11 to 3.14."""
    words = []
    for step in dis.get_instructions(code):
        word = _WORDS.get(step.opname, step.opname)
        argument = "" if step.arg is None or word in ("CONST", "RETURN_CONST", "KW_NAMES") else step.argval
        if word == "BINARY_OP":
            word, argument = ("BINARY_SUBSCR", "") if step.argrepr == "[]" else (word, step.argrepr)
        if word != "EXTENDED_ARG":
            words.append(f"{word}:{argument} ")
    return "".join(words)
