"""Invented reports in the layouts that `dcgmi diag -j` writes. Each keyword is a test, with one status for each GPU."""

_DISPLAY_NAMES = {"memory": "GPU Memory", "pcie": "PCIe", "targeted_power": "Targeted Power"}
_BEST_FIRST = ["Skip", "Not Run", "Pass", "Warn", "Fail"]


def dcgm4(**tests):
    gpus = max(map(len, tests.values()), default=1)
    entity = {"entity_group": "GPU", "entity_group_id": 1}

    def test(name, statuses):
        return {
            "name": name,
            "results": [
                entity | {"entity_id": gpu} | _outcome(status) for gpu, status in enumerate(statuses) if status
            ],
            "test_summary": {"status": max(filter(None, statuses), key=_BEST_FIRST.index)},
        }

    return {
        "DCGM Diagnostic": {
            "test_categories": [
                {"category": "Deployment", "tests": [test("software", tests.pop("software", ["Pass"] * gpus))]},
                {"category": "Hardware", "tests": [test(name, statuses) for name, statuses in tests.items()]},
            ]
        },
        "entity_groups": [entity | {"entities": [{"device_id": "2330", "entity_id": gpu} for gpu in range(gpus)]}],
        "metadata": {"Driver Version Detected": "570.86.15", "version": "4.2.3"},
    }


def dcgm3(deployment=None, **tests):
    checks = {"Denylist": "Pass", "NVML Library": "Pass", "Persistence Mode": "Pass"} | (deployment or {})
    host = [{"name": name, "results": [{"status": status}]} for name, status in checks.items()]
    per_gpu = [
        {
            "name": _DISPLAY_NAMES.get(name, name),
            "results": [status and {"gpu_id": str(gpu)} | _outcome(status) for gpu, status in enumerate(statuses)],
        }
        for name, statuses in tests.items()
    ]
    return {
        "DCGM GPU Diagnostic": {
            "test_categories": [{"category": "Deployment", "tests": host}, {"category": "Hardware", "tests": per_gpu}]
        },
        "Driver Version Detected": "535.183.01",
        "GPU Device IDs": ["2330"] * max(map(len, tests.values()), default=1),
        "version": "3.3.9",
    }


def _outcome(status):
    warning = {"error_category": 4, "error_id": 9, "error_severity": 2, "warning": "found a defect"}
    return {"status": status} | ({"warnings": [warning]} if status == "Fail" else {})
