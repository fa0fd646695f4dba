"""Rewrites the tests of llama.cpp and Ollama as Python syntax, for the static reader."""

import ast
import itertools
import re
from contextlib import suppress

_COMMENT_OR_QUOTED = r"""//[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\\n])'|(?P<quoted>"(?:\\.|[^"\\\n])*")"""
_GO_BLOCK = re.compile(r"(\t*)(?:\} )?((?:func|if|for|else|switch|t\.run)\b.*) \{$")
_numbers = itertools.count()
WORDS = {"true": True, "false": False, "nil": None}


def _without_strings(source, raw_string, scope):
    """Each string becomes a name in `scope`, so that what is left can be rewritten by patterns."""

    def name(found):
        if found["raw"] is None and found["quoted"] is None:
            return ""
        text = found["raw"]
        if text is None:  # in both languages \x is a byte
            bytewise = re.sub(r"\\\\|\\x([89a-fA-F]\w)", lambda x: rf"\udc{x[1]}" if x[1] else x[0], found["quoted"])
            text = ast.literal_eval(bytewise).encode(errors="surrogateescape").decode(errors="replace")
        scope[key := f"_{next(_numbers)}"] = text
        return key

    return re.sub(f"{raw_string}|{_COMMENT_OR_QUOTED}", name, source, flags=re.S)


def cpp_statements(source, scope):
    """The assignments and the chains `tst.test(...)...run()`. A string keeps its line breaks out of the way."""
    code = _without_strings(source, r'R"(?P<fence>\w*)\((?P<raw>.*?)\)(?P=fence)"', scope)
    code = re.sub(r"= peg_tester\((\w+)", r"= \1;", code)  # so that `tst` names the template
    for found in re.finditer(r"(\w+)\s*(?:=|(?<=\w)(?=\{))([^;]*);|(\btst\.test\([^;]*);", code):
        text = re.sub(r"\b(_\d+)\s+(?=_\d)", r"\1 + ", found[3] or found[2])
        text = re.sub(r"std::string|[\w:]+(<[\w:]+>)?(?=\{)", "", text).replace("{", "[").replace("}", "]")
        text = re.sub(r"(.*) \? (.*) : (.*)", r"\2 if \1 else \3", text)
        try:
            yield ast.parse(f"{found[1] or '_'} = ({text})").body[0]
        except SyntaxError:
            yield ast.parse(f"{found[1] or '_'} = unread").body[0]


def go_functions(source, scope):
    """Those that can be rewritten. gofmt indents as Python does, and a literal becomes a dict or a set."""
    code = _without_strings(source, "`(?P<raw>[^`]*)`", scope)
    code = re.sub(r"(?<=\.)[A-Z]", lambda found: found[0].lower(), code)
    code = re.sub(r"\b([A-Za-z])(\w*):(?=\s)", lambda found: f"'{found[1].lower()}{found[2]}':", code)
    code = re.sub(r"\ttype \w+ struct \{[^{}]*\}|struct ?\{[^{}]*\}", "", code.replace("interface{}", "any"))
    code = re.sub(r"func\(\) \*api.toolPropertiesMap (\{.*?\})\(\)", _go_properties, code, flags=re.S)
    for function in re.findall(r"^func \w.*?^\}|^const \w+ = [^\n]*", code, flags=re.S | re.M):
        with suppress(SyntaxError):
            yield ast.parse("\n".join(_go_lines(function.splitlines()))).body[0]


def _go_properties(found):
    return "{" + "".join(f"{key}: {value}, " for key, value in re.findall(r"\.set\((\w+), (.*)\)", found[1])) + "}"


def _go_lines(lines):
    closers = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if closers and re.match(closers[-1], line):
            closers.pop()
            if "else" not in line:
                continue
        if not (block := _GO_BLOCK.match(line)):
            yield _go_expression(re.sub(r"var (\w+(?:, \w+)*) [^=]*$", r"\1 = unset", line))
            continue
        indent, header = block.groups()
        closers.append(indent + r"\}")
        if function := re.match(r"func (\w+)\((.*?)\)", header):
            names = ["*" * ("..." in part) + part.split()[0] for part in function[2].split(",") if part]
            yield f"def {function[1]}({', '.join(names)}):"
        elif loop := re.match(r"for (\w+, \w+) := range (.*)", header):
            yield f"{indent}for {loop[1]} in entries({_go_expression(loop[2])}):"
        elif header.startswith("if "):
            *first, condition = map(_go_expression, header[3:].split("; "))
            is_check = re.match(r"\s*t\.(fatal|error)", following)
            yield from (indent + statement for statement in [*first, *[f"assert not ({condition})"] * bool(is_check)])
            yield f"{indent}if {'False' if is_check else condition}:"
        else:
            yield indent + {"t.run": "with t.subTest():", "else": "else:"}.get(header.split("(")[0], "while unread:")


def _go_expression(text):
    text = re.sub(r"&?(\[\]\*?|map\[\w+\])*[\w.]*\{|\.\.\.", lambda found: found[0][-1].strip("."), text)
    text = re.sub(r"!(?!=)", " not ", text).replace("||", " or ").replace("&&", " and ").replace(":=", "=")
    text = re.sub(r"\.writeString\(", " += (", text).replace(".string()", "")
    return re.sub(r"\bconst |\.\([\w\[\]]+\)|&", "", text)
