import json
import random

import pytest

from apps.formats.dotprompt.front_matter import fields_in
from apps.formats.dotprompt.rewriting import read_setting, with_parameter, with_setting
from apps.formats.drafts import edited, wording_of
from apps.formats.merging import conflict_lines, merge_files
from apps.formats.rules import Problem

HEAT = "config.temperature"


@pytest.mark.parametrize(
    ("before", "name", "value", "after"),
    [
        (
            "# why\nmodel:   a  # cheap\nx.y: 1\n",
            "model",
            "b/c",
            "# why\nmodel:   b/c  # cheap\nx.y: 1\n",
        ),
        ("name: 中文😀\n", "model", "@cf/m[1]", 'name: 中文😀\nmodel: "@cf/m[1]"\n'),
        ("model: 'a'\n", "model", "1.10", 'model: "1.10"\n'),
        ("model:\nname: n\n", "model", "a", "model: a\nname: n\n"),
        ("model: >-\n  a\n\nname: n\n", "model", "b", "model: b\n\nname: n\n"),
        ("model: a # cheap\nname: n\n", "model", None, "# cheap\nname: n\n"),
        ("  name: n\n", HEAT, 0.0, "  name: n\n  config:\n    temperature: 0\n"),
        (
            "config: # c\n    # s\n    seed: 1\n",
            HEAT,
            0.25,
            "config: # c\n    temperature: 0.25\n    # s\n    seed: 1\n",
        ),
        ("config:\nname: n\n", HEAT, 1.0, "config:\n  temperature: 1\nname: n\n"),
        ("config: ~\n", HEAT, 1.0, "config: {temperature: 1}\n"),
        ("config: {seed: 1}\n", HEAT, 1.5, "config: {temperature: 1.5, seed: 1}\n"),
        ("config: {seed: 1, temperature: 1}\n", HEAT, None, "config: {seed: 1}\n"),
        ("config: {temperature: 1, seed: 1}\n", HEAT, None, "config: {seed: 1}\n"),
        ("config:\n  temperature: 1\nname: n\n", HEAT, None, "name: n\n"),
        ("config:\n  temperature: 0.50\n", HEAT, 0.5, "config:\n  temperature: 0.50\n"),
        ("temperature: 1\n", HEAT, 0.5, "temperature: 0.5\n"),
        ("# only a comment\n", "model", "a", "# only a comment\nmodel: a\n"),
    ],
)
def test_a_field_changes_its_key_and_nothing_else(before, name, value, after):
    changed = with_setting(f"# Licence\n---\n{before}---\n\n Hi \n", name, value)

    assert changed == f"# Licence\n---\n{after}---\n\n Hi \n"
    assert read_setting(changed, name) == value


def test_front_matter_that_was_read_before_is_not_shared():
    text = "---\nconfig: {temperature: 1}\n---\nHi"
    fields_in(text)["config"].clear()

    assert read_setting(text, HEAT) == 1


def test_a_file_without_front_matter_gets_some():
    assert with_setting("Hi {{a}}", "model", "m") == "---\nmodel: m\n---\nHi {{a}}"
    assert with_parameter("Hi", "a", "") == "Hi"


@pytest.mark.parametrize(
    "header", ["name: &n a\nmodel: *n\n", "model: &n a\nname: *n\n", "model: [\n"]
)
def test_a_key_that_cannot_change_alone_is_left_to_the_author(header):
    with pytest.raises(Problem):
        with_setting(f"---\n{header}---\nHi", "model", "b")


def test_a_parameter_is_declared_once_and_its_description_stays_text():
    text = "---\ninput:\n  schema:\n    a?: string\n---\nHi"

    assert with_parameter(text, "a", "Again") == text
    assert with_parameter(text, "b", "x: # y") == text.replace(
        "    a?", '    b: "string, x: # y"\n    a?'
    )


def test_a_list_of_prompts_in_package_json_follows_the_files():
    manifest = '{"spec" : {"contents": {\n"prompts": [\n\t"prompts/a.json"\n]}}, "k": 1.0}'
    files = {"package.json": manifest, "prompts/a.json": "{}"}

    assert edited(files, {"prompts/a.json": None, "prompts/b.prompt": "Hi"}) == {
        "package.json": manifest.replace("a.json", "b.prompt"),
        "prompts/b.prompt": "Hi",
    }


@pytest.mark.parametrize(
    ("path", "text", "template"),
    [
        ("prompts/a.prompt", "---\nname: n\n---\n\nHi\n", "\nHi\n"),
        ("prompts/a.prompt", "Hi", "Hi"),
        ("prompts/a.json", '{"p": {"template": 1},\n "template" : "a\\n\\"b\\"" }', 'a\n"b"'),
    ],
)
def test_a_template_is_cut_out_of_its_file(path, text, template):
    wording = wording_of(path, text)

    assert wording.text == template
    written = json.dumps(template) if wording.is_quoted else template
    assert wording.before + written + wording.after == text


def test_a_merge_marks_only_what_both_changed():
    base = {"a": "1\n2\n3\n4", "gone": "x", "kept": "x"}
    mine = {"a": "one\n2\n3\nmine", "new": "n", "gone": "x"}
    theirs = {"a": "1\ntwo\n3\ntheirs", "kept": "changed"}

    merged = merge_files(base, mine, theirs)

    clash = "<<<<<<< yours\nmine\n=======\ntheirs\n>>>>>>> theirs"
    assert merged == {"a": f"one\ntwo\n3\n{clash}", "new": "n", "kept": "changed"}
    assert conflict_lines(merged["a"]) == [4]


def test_a_merge_loses_no_line_that_either_side_typed():
    dice = random.Random(1)
    for _ in range(500):
        base = dice.choices(["a", "b", "c", ""], k=dice.randrange(8))
        sides = [list(base), list(base)]
        for side, lines in enumerate(sides):
            for number in range(dice.randrange(4)):
                at = dice.randrange(len(lines) + 1)
                lines[at : at + dice.randrange(3)] = [f"typed {side}.{number}"] * dice.randrange(2)

        merged = merge_files(*({"f": "\n".join(each)} for each in (base, *sides)))["f"]

        typed = {line for lines in sides for line in lines if line.startswith("typed")}
        assert typed <= set(merged.split("\n"))
