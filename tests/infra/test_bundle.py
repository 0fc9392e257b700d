import ast
import importlib.metadata
import subprocess
import sys
import zipfile

import pytest

from gpu_backstop_cdk import bundle
from gpu_backstop_drill.loopback import Response, listening

pytestmark = pytest.mark.xdist_group("bundle")

THIS_MACHINE = bundle.Target(python=f"{sys.version_info.major}.{sys.version_info.minor}")
NODE_POOL = b'{"metadata": {"name": "gpu"}, "spec": {"limits": {"cpu": "1k"}}}'
COLD_START = """
import pkgutil, sys
from importlib import import_module

sys.path.insert(0, sys.argv[1])
compiled = []
sys.addaudithook(lambda event, given: event == "compile" and compiled.append(str(given[1])))

import boto3
import gpu_backstop
from gpu_backstop.adapters.cluster import Cluster
from gpu_backstop.adapters.kube_http import Kube, connect
from gpu_backstop.handlers import probe, round
from kubernetes.client import Configuration

for module in pkgutil.walk_packages(gpu_backstop.__path__, "gpu_backstop."):
    import_module(module.name)
cluster = Cluster(Kube(lambda: connect(Configuration(host=sys.argv[2]), lambda: "Bearer token")))
pool = cluster.node_pool("gpu")
assert pool.value.amount == 1000
cluster.set_limit(pool, None, None)
session = boto3.Session(aws_access_key_id="testing", aws_secret_access_key="testing", region_name="us-east-1")
for service in sys.argv[3:]:
    session.client(service)
ec2 = session.client("ec2").meta.service_model
assert "IncludeManagedResources" in ec2.shape_for("DescribeInstancesRequest").members
print([name for name in compiled if name.startswith(sys.argv[1])])
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return bundle.cached_archive(tmp_path_factory.mktemp("cache"), THIS_MACHINE)


@pytest.mark.slow
def test_the_handlers_start_from_the_bundle_alone_and_compile_nothing(archive, tmp_path):
    with zipfile.ZipFile(archive.path) as packed:
        packed.extractall(tmp_path)
    environment = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*"}
    with listening(lambda _: Response(200, NODE_POOL)) as url:
        command = [sys.executable, "-I", "-S", "-B", "-c", COLD_START, tmp_path, url, *bundle.SERVICES]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr


def test_the_bundle_keeps_every_service_that_the_code_makes_a_client_for():
    nodes = [node for path in bundle.PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("client")]
    named = {call.args[0].value for call in calls if call.args and isinstance(call.args[0], ast.Constant)}
    assert named == bundle.SERVICES


@pytest.mark.slow
def test_the_kubernetes_client_is_bundled_as_it_was_published(archive):
    published = {str(path) for path in importlib.metadata.files("kubernetes") if path.suffix == ".py"}
    with zipfile.ZipFile(archive.path) as packed:
        assert published - set(packed.namelist()) == set()


@pytest.mark.slow
def test_the_bundle_is_within_lambdas_limit(archive):
    with zipfile.ZipFile(archive.path) as packed:
        assert sum(entry.file_size for entry in packed.infolist()) < 250e6


@pytest.mark.slow
def test_the_bundle_holds_no_trace_of_where_it_was_built(archive):
    with zipfile.ZipFile(archive.path) as packed:
        traces = [str(archive.path.parent).encode(), sys.prefix.encode()]
        assert not [name for name in packed.namelist() if any(trace in packed.read(name) for trace in traces)]
        assert len({entry.date_time for entry in packed.infolist()}) == 1


def test_it_is_built_again_only_when_the_code_changes(tmp_path, monkeypatch):
    package, cache = tmp_path / "gpu_backstop", tmp_path / "cache"
    package.mkdir()
    (package / "requirements.txt").write_text("")
    (package / "handlers.py").write_text("version = 1")
    monkeypatch.setattr(bundle, "PACKAGE", package)
    first = bundle.cached_archive(cache, THIS_MACHINE).path
    built_at = first.stat().st_mtime_ns
    assert bundle.cached_archive(cache, THIS_MACHINE).path.stat().st_mtime_ns == built_at
    assert bundle.cached_archive(tmp_path / "elsewhere", THIS_MACHINE).path.read_bytes() == first.read_bytes()
    (package / "handlers.py").write_text("version = 2")
    assert bundle.cached_archive(cache, THIS_MACHINE).path != first


def test_a_failed_build_says_why_and_leaves_nothing_to_deploy(tmp_path, monkeypatch):
    (tmp_path / "requirements.txt").write_text("not a requirement")
    monkeypatch.setattr(bundle, "PACKAGE", tmp_path)
    with pytest.raises(bundle.BundlingFailed, match=r"requirements\.txt"):
        bundle.cached_archive(tmp_path / "cache", THIS_MACHINE)
    assert not list((tmp_path / "cache").iterdir())


def test_the_functions_get_the_versions_that_the_tests_run():
    def pins(path):
        return {line.split()[0] for line in path.read_text().splitlines() if line[:1].isalpha()}

    assert pins(bundle.PACKAGE / "requirements.txt") <= pins(bundle.PACKAGE.parents[1] / "requirements-dev.txt")
