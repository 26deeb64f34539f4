"""--help, --version and shell completion."""

import os
import re
import shlex
import shutil
import struct

import pytest
from harness import BINARY, ROOT, Cistern
from terminal import Terminal

import cistern as library


def answer(cistern, *words):
    """`files`, `folders`, or the words that are offered."""
    kind, *lines = cistern.run("__complete", *words).out.splitlines()
    return [line.partition("\t")[0] for line in lines] if kind == "words" else kind


@pytest.fixture(scope="module")
def helps(tmp_path_factory):
    """The help of the program and of every command, by its words."""
    found, waiting = {}, [()]
    with Cistern(tmp_path_factory.mktemp("helps")) as cistern:
        for command in waiting:
            found[command] = cistern.run(*command, "--help").out
            waiting += [(*command, name) for name in listed_commands(found[command])]
    assert {("train",), ("tables", "create"), ("import", "hugectr")} < found.keys()
    return found


def listed_commands(text):
    return re.findall(r"^  (\w+)", text.partition("\nSubcommands:\n")[2].partition("\n\n")[0], re.MULTILINE)


def listed_options(text):
    """The first line of each option's help, by its name."""
    return {found[1]: found[0] for found in re.finditer(r"^  (?:-\w,)?(--[\w-]+).*", text, re.MULTILINE)}


def test_every_command_has_an_example_that_fits_its_options(helps):
    for command, text in helps.items():
        examples = re.search(r"^Example:\n((?:  cistern .*\n)+)", text, re.MULTILINE)
        assert examples, command
        for example in examples[1].splitlines():
            words = tuple(shlex.split(example)[1:])
            assert words[: len(command)] == command
            options = listed_options(helps[max((each for each in helps if words[: len(each)] == each), key=len)])
            required = {name for name, line in options.items() if "(required)" in line}
            assert required <= {word for word in words if word.startswith("--")} <= options.keys(), example


def test_the_version_names_the_architectures_that_the_binary_holds(cistern):
    first, second = cistern.run("--version").out.splitlines()
    assert first == f"cistern {library.__version__}"
    # A fat binary is a header and then entries, each with its kind, its sizes and its architecture.
    content, held = BINARY.read_bytes(), set()
    for header in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), content):
        place = header.start() + 16
        end = place + struct.unpack_from("<Q", content, header.end())[0]
        while place < end:
            kind, head, body, architecture = struct.unpack_from("<HxxIQ12xI", content, place)
            held.add(f"{'compute' if kind == 1 else 'sm'}_{architecture}")
            place += head + body
    if held:
        assert set(re.fullmatch(r"CUDA \d+\.\d+: (.*)", second)[1].split()) == held
    else:
        assert second == "built without CUDA"


def test_completion_offers_what_help_lists(cistern, helps):
    for command, text in helps.items():
        assert answer(cistern, *command, "-") == sorted(listed_options(text))
        if listed_commands(text):
            assert answer(cistern, *command, "") == sorted(listed_commands(text))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["help", "ch"], ["check", "checkpoint"]),
        (["train", ""], "files"),
        (["train", "job.yaml", "--resume", "--ov"], ["--overwrite"]),
        (["train", "job.yaml", "--out", ""], "folders"),
        (["train", "--devices", ""], ["auto", "cpu"]),
        (["train", "--set", "tr"], ["train."]),
        (["train", "--set", "train.epo"], ["train.epochs="]),
        (["train", "--set=train.epo"], ["--set=train.epochs="]),
        (["eval", ""], "folders"),
        (["eval", "run", "--step", ""], ["best"]),
        (["export", "run", "--format=o"], ["--format=onnx"]),
        (["scale", "--trainers", ""], []),
        (["completion", ""], ["bash", "fish", "zsh"]),
        (["trian", "--"], []),
        (["train", "--unknown=", "--unknown="], []),
    ],
)
def test_completion_of_values(cistern, words, expected):
    assert answer(cistern, *words) == expected


# What is typed before Tab, and the line's last word after it.
TABS = {
    "cistern checkpoint ver": "verify",
    "cistern export run --form": "--format",
    "cistern export run --format safe": "safetensors",
    "cistern export run --format=safe": "--format=safetensors",
    "cistern train --set train.seed=3 --set train.epo": "train.epochs=",
    "cistern train my": "my job.yaml",
    "cistern eval r": "run",  # And not rows.csv.
    "cistern predict run --data=ro": "--data=rows.csv",
}


@pytest.fixture
def shell(request, cistern):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed; ./run test --all installs it")
    (cistern.folder / "run").mkdir()
    for name in ("rows.csv", "my job.yaml"):
        (cistern.folder / name).touch()
    cistern.env |= {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "HOME": str(cistern.temporary), "TERM": "vt100"}
    installed = (ROOT / f"deploy/cli/shells/cistern.{request.param}").read_text()
    assert cistern.run("completion", request.param).out == installed
    return request.param


@pytest.mark.parametrize("shell", ["bash", "zsh"], indirect=True)
def test_tab_completes_in_a_terminal(cistern, shell):
    plain = "-f" if shell == "zsh" else "--norc"
    setup = "bindkey -e; autoload compinit; compinit -D -u; " if shell == "zsh" else ""
    lines = cistern.folder / "lines"
    lines.touch()
    with Terminal() as terminal:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
        process = cistern.start(plain, "-i", binary=shell, **streams)

        def prompts():
            return terminal.shown().count(b"READY")

        terminal.type(f"{setup}source <(cistern completion {shell}); PS1=REA''DY\n")
        process.until(prompts, "a prompt")
        terminal.type('last() { printf "%s\\n" "${@: -1}" >>lines; }\n')
        for count, typed in enumerate(TABS, 1):
            process.until(lambda count=count: prompts() > count, "a prompt")
            terminal.type(f"{typed}\t\x01last \n")
        process.until(lambda: prompts() and lines.read_text().count("\n") == len(TABS), "the last line")
    assert [line.rstrip("/") for line in lines.read_text().splitlines()] == list(TABS.values())


@pytest.mark.parametrize("shell", ["fish"], indirect=True)
def test_fish_completes(cistern, shell):
    script = "cistern completion fish | source; for line in $argv; complete -C $line | cut -f 1; end"
    lines = cistern.run("--no-config", "-c", script, *TABS, binary=shell).out.splitlines()
    assert [line.rstrip("/") for line in lines] == list(TABS.values())
