"""OpenTofu, with an environment in which it can reach only the given moto."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpu_backstop_drill.site import REGION

PACKAGES = (
    "opentofu=1.11.5",
    "terraform-provider-aws=6.46.0",
    "terraform-provider-kubernetes=3.1.0",
    "terraform-provider-time=0.14.0",
)
_NOBODY = "http://127.0.0.1:1"


@dataclass(frozen=True)
class Tofu:
    programs: Path
    folder: Path
    moto: str = _NOBODY

    @property
    def environment(self):
        return {
            "PATH": str(self.programs),  # and so no Node.js
            "HOME": str(self.folder),
            "TF_CLI_CONFIG_FILE": os.devnull,
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "false",
            "CHECKPOINT_DISABLE": "1",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.moto,
            "HTTP_PROXY": self.moto,  # the provider asks for a bucket's tags at the host ACCOUNT.127.0.0.1
            "HTTPS_PROXY": self.moto,
            "NO_PROXY": "127.0.0.1",
        }

    def attempt(self, *words):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        command = [self.programs / "tofu", *words]
        return subprocess.run(command, cwd=self.folder, env=self.environment, timeout=600, check=False, **output)

    def run(self, *words):
        result = self.attempt(*words)
        assert result.returncode == 0, result.stdout[-5000:]
        return result.stdout

    def init(self):
        """conda-forge files the providers under Terraform's registry, and OpenTofu looks for them under its own."""
        self.run("get")
        plugins = self.folder / "plugins"
        for source in set(re.findall(r"provider\[([^\]]+/hashicorp/\w+)\]", self.run("providers"))):
            [found] = self.programs.parent.glob(f"plugins/*/hashicorp/{Path(source).name}/*/*/terraform-provider-*")
            link = plugins / source / found.relative_to(found.parents[2]).parent
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(found.parent)
        self.run("init", f"-plugin-dir={plugins}")

    def apply(self, *words):
        return self.run("apply", "-auto-approve", "-parallelism=50", *words)

    def changes(self, *words):
        """What a plan would do, by address."""
        self.run("plan", "-parallelism=50", "-out=plan", *words)
        planned = json.loads(self.run("show", "-json", "plan"))["resource_changes"]
        return {one["address"]: one["change"] for one in planned if one["change"]["actions"] != ["no-op"]}

    def state(self):
        """Each resource's attributes, by address."""
        resources = json.loads((self.folder / "terraform.tfstate").read_text())["resources"]
        return {
            ".".join(filter(None, (one.get("module"), one["type"], one["name"]))): one["instances"][0]["attributes"]
            for one in resources
            if one["mode"] == "managed" and one["instances"]
        }
