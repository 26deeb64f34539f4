"""What the manual says without being run: its links, and what it quotes from the source."""

import json
import re

import pytest
from pages import PAGES, PRODUCT, ROOT, Page, page, sources

VERSIONS = {
    "Checkpoint": ("ps/store/disk/descriptions.h", "kCheckpointFormat"),
    "RocksDB table": ("ps/store/disk/rocksdb_setup.cc", "format_version"),
    "`coordinator.state`": ("ps/coordinator/memo.cc", "kFormat"),
    "Values in etcd": ("ps/client/bulletin.cc", "kFormat"),
    "Key files": ("common/net/keys.cc", "kFormat"),
    "Messages between roles": ("schema/protocol.capnp", "protocolVersion :UInt16"),
}
# By which one of Cistern's processes or scripts tells another.
INTERNAL_VARIABLES = {"CISTERN_HTTP_", "CISTERN_EMULATED_GPU"}


def test_every_link_and_anchor_resolves():
    links = [(each, link) for each in PAGES for link in each.links() if not link.startswith("https://")]
    assert len(links) > 100
    broken = []
    for each, link in links:
        name, _, anchor = link.partition("#")
        target = (each.path.parent / name).resolve() if name else each.path
        if not target.exists() or (anchor and anchor not in Page(target).anchors()):
            broken.append(f"{each}: {link}")
    assert not broken


def test_the_readme_links_every_page():
    assert {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} - set(page("README.md").links()) == set()


def test_every_path_into_the_checkout_exists():
    inside = re.compile(rf"({'|'.join([*PRODUCT, 'docs', 'examples', 'tests'])})/[a-z0-9_./-]+")
    paths = {(each.name, span) for each in PAGES for span in each.spans() if inside.fullmatch(span)}
    assert len(paths) > 20
    assert not {(name, path) for name, path in paths if not (ROOT / path).exists()}


def test_every_page_that_the_source_names_exists():
    named = {name for text in sources(*PRODUCT).values() for name in re.findall(r"\bdocs/[a-z-]+\.md", text)}
    assert named and named - {each.name for each in PAGES} == set()


@pytest.mark.parametrize(
    ("name", "heading"), [("troubleshooting", "Message"), ("clusters", "Cause"), ("storage", "Message")]
)
def test_each_quoted_message_stands_in_the_source(name, heading):
    """`...` and words in capitals stand for values. The rest must be in one string, in that order."""
    cells = page(f"docs/{name}.md").column(heading)
    assert cells and all("`" in cell for cell in cells)
    source = "\n".join(text for path, text in sources(*PRODUCT).items() if path.suffix in (".cc", ".h", ".py", ".sh"))
    missing = []
    for message in re.findall(r"`([^`]+)`", " ".join(cells)):
        parts = [re.escape(part.strip()) for part in re.split(r"\.\.\.|\bHOST\b", message) if part.strip()]
        if not re.search('[^"\n]*'.join(parts), source):
            missing.append(message)
    assert not missing


def test_quoted_code_stands_in_its_file():
    blocks = [block for each in PAGES for block in each.blocks if block.mark == "from"]
    assert blocks
    for block in blocks:
        source = " ".join((ROOT / block.argument).read_text().split())
        assert " ".join(block.text.split()) in source, block.place


def test_json_examples_are_json():
    blocks = [block for each in PAGES for block in each.blocks if block.language == "json"]
    assert blocks and all(json.loads(block.text) for block in blocks)


@pytest.mark.parametrize("name", VERSIONS)
def test_the_page_on_formats_has_each_version(name):
    path, constant = VERSIONS[name]
    version = re.search(rf"{constant} = (\d+)", (ROOT / path).read_text())[1]
    assert f"\n| {name} | {version} |" in page("docs/formats.md").text


def test_the_variables_and_build_options_are_documented_and_no_others():
    product = "\n".join(sources(*PRODUCT).values())
    read = set(re.findall(r'(?:"|\$\{(?=\w+:[-=]))(CISTERN_\w+)[":]', product))
    read |= set(re.findall(r"(?:option\(|set\((?=[^)]* CACHE (?!INTERNAL)))(CISTERN_\w+)", product))
    read |= set(re.findall(r'(?:getenv|environment_variable)\("(\w+)"', product)) - {"HOME", "TERM"}
    assert {"CISTERN_LOG", "CISTERN_JOBS", "CISTERN_CUDA", "TRAIN_LOG_DIR"} <= read
    documented = set(re.findall(r"\b[A-Z][A-Z0-9_]+", "\n".join(each.text for each in PAGES).replace("-D", " ")))
    assert read - INTERNAL_VARIABLES - documented == set()
    known = set(re.findall(r"CISTERN_\w+", "\n".join(sources(*PRODUCT, "tests").values())))
    assert {name for name in documented if name.startswith("CISTERN_")} - known == set()
