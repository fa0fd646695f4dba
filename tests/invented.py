"""Chat templates of formats that no model writes, to show that learning does not rest on the known ones."""

import re

# CALL stands for what is written of a call `c`, whose number is `i`, name `n` and arguments `a`.
_TURN = """\
{%- for m in messages -%}
{%- if m.role != 'assistant' -%}{{ 'USER_OPEN' + m.content + 'STOP\\n' }}
{%- else -%}{{ 'HEADER' }}
{%- if m.reasoning_content -%}{{ 'THINK_OPEN' + m.reasoning_content + 'THINK_CLOSE' }}{%- endif -%}
{%- if m.content -%}{{ 'TEXT_OPEN' + m.content + 'TEXT_CLOSE' }}{%- endif -%}
{%- if m.tool_calls -%}{{ 'OPEN' }}
{%- for c in m.tool_calls -%}
{%- set n = c.function.name -%}{%- set a = c.function.arguments -%}{%- set i = loop.index -%}
{{ '' if loop.first else 'BETWEEN' }}CALL
{%- endfor -%}{{ 'CLOSE' }}{%- endif -%}{{ 'STOP\\n' }}
{%- endif -%}{%- endfor -%}
{%- if add_generation_prompt -%}{{ 'HEADER' }}{%- endif -%}"""
_USUAL = {
    "USER_OPEN": "<|you|>",
    "HEADER": "<|me|>",
    "STOP": "<|over|>",
    "THINK_OPEN": "<muse>",
    "THINK_CLOSE": "</muse>",
    "TEXT_OPEN": "",
    "TEXT_CLOSE": "",
    "BETWEEN": "",
    "OPEN": "",
    "CLOSE": "",
}
BARE = "(v if v is string else v | tojson)"


def template(call, **parts):
    parts = _USUAL | parts | {"CALL": call}
    return re.sub(r"\b[A-Z_]{4,}\b", lambda found: parts[found[0]], _TURN)


def each(argument, between=""):
    return f"{{% for k, v in a.items() %}}{{{{ '' if loop.first else '{between}' }}}}{{{{ {argument} }}}}{{% endfor %}}"


INVENTED = {
    "brackets": template("⟦do⟧{{ n }}⟦with⟧{{ a | tojson }}⟦done⟧", THINK_OPEN="⟦hm⟧", THINK_CLOSE="⟦/hm⟧"),
    "signs": template(
        "@@call@@ {{ n }}" + each(f"'\\n@@arg@@ ' + k + ' := ' + {BARE} + ' @@end@@'") + "{{ '\\n' }}@@stop@@",
        BETWEEN="\\n",
        STOP="%%bye%%",
    ),
    "other-keys": template('<act>{{ {"input": a, "seq": i, "tool": n} | tojson }}</act>'),
    "nested-envelope": template(
        '<act>{{ {"type": "function", "function": {"name": n, "arguments": a}} | tojson }}</act>'
    ),
    "quoted-arguments": template('<act>{{ {"name": n, "arguments": a | tojson} | tojson }}</act>'),
    "ascii-json": template("<act {{ n }}>{{ a | tojson(ensure_ascii=true, indent=2) }}</act>"),
    "name-last": template("<act>{{ a | tojson }}<to>{{ n }}</act>"),
    "name-in-tags": template("<tool:{{ n }}>" + each(f"'<' + k + '>' + {BARE} + '</' + k + '>'") + "</tool:{{ n }}>"),
    "entities": template('<run fn="{{ n }}">' + each(f"'<p id=' ~ k ~ '>' ~ ({BARE} | e) ~ '</p>'") + "</run>"),
    "attributes": template('<run fn="{{ n }}"' + each(f"' ' ~ k ~ '=\"' ~ ({BARE} | e) ~ '\"'") + "/>"),
    "typed": template(
        "<f {{ n }}>" + each(f"'<' + ('str' if v is string else 'json') + ' ' + k + '>' + {BARE} + '</v>'") + "</f>"
    ),
    "yaml": template(
        "{{ '```tool\\nname: ' + n + '\\nargs:\\n' }}" + each("'  ' + k + ': ' + v | tojson + '\\n'") + "```",
        BETWEEN="\\n",
    ),
    "lines": template("{{ '<<CMD>> ' + n + '\\n' }}" + each(f"k + '=' + {BARE} + '\\n'") + "<<GO>>"),
    "react": template(
        "{{ 'Action: ' + n + '\\nAction Input: ' + a | tojson }}",
        BETWEEN="\\n",
        THINK_OPEN="Thought: ",
        THINK_CLOSE="\\nEnd of thought.\\n",
    ),
    "lisp": template(
        "({{ n }}" + each("' :' + k + ' ' + v | tojson") + ")", OPEN="<lisp>", CLOSE="</lisp>", BETWEEN=" "
    ),
    "flags": template("<sh>{{ n }}" + each("' --' + k + '=' + v | tojson") + "</sh>"),
    "query": template("<get>/{{ n }}?" + each(f"k + '=' + {BARE} | urlencode", "&") + "</get>"),
    "pipes": template(
        "[[do]]{{ n }}" + each(f"'|' + k + '=' + {BARE}.replace('\\\\', '\\\\\\\\').replace('|', '\\\\|')") + "[[/do]]"
    ),
    "doubled": template(
        "<sql>EXEC {{ n }} "
        + each("'@' + k + ' = ' + (\"'\" + v.replace(\"'\", \"''\") + \"'\" if v is string else v | tojson)", ", ")
        + ";</sql>"
    ),
    "numbered": template(
        "<call_{{ i }} id={{ c.id }}>{{ n }} {{ a | tojson }}</call_{{ i }}>", OPEN="<calls>", CLOSE="</calls>"
    ),
    "wrapped-arguments": template(
        "<f>{{ n }}{% if a %}<args>" + each(f"'<k>' + k + '</k><v>' + {BARE} + '</v>'") + "</args>{% endif %}</f>"
    ),
    "words": template(
        "<f>{{ n }}("
        + each("k + ': ' + ('yes' if v is true else 'no' if v is false else 'nil' if v is none else v | tojson)", "; ")
        + ")</f>"
    ),
    "headers": template(
        "<|part|>call {{ n }}<|body|>{{ a | tojson }}<|/part|>",
        THINK_OPEN="<|part|>mind<|body|>",
        THINK_CLOSE="<|/part|>",
        TEXT_OPEN="<|part|>say<|body|>",
        TEXT_CLOSE="<|/part|>",
    ),
    "count": template("<c n={{ a | length }}>{{ n }}:{{ a | tojson }}</c>"),
    "script": template("<js>tools.{{ n }}({ " + each("k + ': ' + v | tojson", ", ") + " });</js>"),
    "python-dict": template("<py>{{ n }}(**{{ a }})</py>"),
    "plain-roles": template(
        "TOOL> {{ n }} {{ a | tojson }}",
        USER_OPEN="### User:\\n",
        HEADER="### Bot:\\n",
        STOP="\\n###END",
        BETWEEN="\\n",
    ),
    "lengths": template("<f {{ n }}>" + each(f"'<' + k + ' len=' ~ ({BARE} | length) ~ '>' + {BARE} + '</>'") + "</f>"),
    "guillemets": template(
        "<f>{{ n }}{ " + each("k + '→' + ('«' + v + '»' if v is string else v | tojson)", ", ") + " }</f>"
    ),
}
VALUE_FIRST = template("<f {{ n }}>" + each(f"'<v>' + {BARE} + '</v><as>' + k + '</as>'") + "</f>")
