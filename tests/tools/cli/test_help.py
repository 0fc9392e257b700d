import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command

from docs.generate import leaves
from gpu_backstop_cli.commands.drill import run_in_process
from gpu_backstop_cli.doctor.examination import CHECKS
from gpu_backstop_cli.main import app
from tests.paths import ROOT

PAGE = (ROOT / "docs/cli.md").read_text()
COMMANDS = {tuple(name.split()): command for name, command in leaves(get_command(app))}


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_each_command_shows_an_example_and_is_in_the_manual(words):
    code, output = run_in_process([*words, "--help"])
    assert code == 0
    assert re.search(rf"Example: .*gpu-backstop\s+{' '.join(words)}", output, re.DOTALL)
    assert f"`{' '.join(words)}" in PAGE


def test_the_manual_names_every_flag_and_every_check():
    options = [option for command in COMMANDS.values() for option in command.params]
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    assert [flag for flag in flags if flag not in PAGE] == []
    assert [name for name in CHECKS if f"`{name}`" not in PAGE] == []


def test_the_version_is_the_installed_one():
    assert run_in_process(["--version"]) == (0, f"gpu-backstop {version('gpu-backstop')}\n")


def test_help_loads_nothing_slow():
    code = "import sys, gpu_backstop_cli.main; print(*{'boto3', 'kubernetes', 'pydantic', 'jsii'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
