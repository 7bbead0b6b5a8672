"""The examples, and each block of Python in the README and the manual's page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BLOCKS = [
    pytest.param(block, id=f"{page}-{index}")
    for page in ("README.md", "docs/python.md")
    for index, block in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    )
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block(block, run, capture, tmp_path, request):
    if "torch" in block:
        request.getfixturevalue("torch")
    (tmp_path / "run.pcap").symlink_to(capture)
    run(block)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("between_operations", "spikes in 200 steps"), ("live_images", "image 15: brightest")],
)
def test_an_example(name, expected, run, capture, torch):
    output, _ = run((ROOT / f"crates/examples/python/{name}.py").read_text(), f"pcap={capture}")
    assert expected in output
