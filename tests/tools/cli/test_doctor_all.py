from gpu_backstop_drill.calls import TimedOut
from gpu_backstop_drill.seal import environment
from gpu_backstop_drill.site import ACCOUNT, OPERATOR, REGION
from tests.tools.cli.deployed import denied, failing, ok, report
from tests.tools.cli.surroundings import furnish


def test_each_cluster_gets_its_worst_grade_and_advice_carries_the_files_profile(world):
    def doctor():
        command = world.run("doctor", "--all")
        return command.exit_code, [" ".join(line.split()) for line in command.output.splitlines()[1:]]

    furnish(world)
    world.advance(1)
    file, config, where = world.folder / "backstop.yaml", world.folder / "config", f"{ACCOUNT} {REGION}"
    assert doctor() == (0, [f"prod {where} PASS -"])
    with world.intercept(failing("sts", TimedOut())):
        code, [line] = doctor()
    assert (code, line.startswith(f"prod unknown {REGION} UNKNOWN Read timeout")) == (3, True)
    with world.intercept(denied("Scan")):
        code, [line, *_] = doctor()
    assert (code, "UNKNOWN Unknown: last probe, brakes." in line, "You lack a right" in line) == (3, True, True)

    config.write_text(
        f"[profile ml]\naws_access_key_id={OPERATOR.access_key}\naws_secret_access_key={OPERATOR.secret_key}"
    )
    file.write_text("profile: ml\nclusters: [prod, new]\n")
    with environment({"AWS_CONFIG_FILE": str(config)}):
        code, lines = doctor()
        found = report(world, "doctor", "--all")
        advice = ok(world, "doctor", "--cluster", "prod")
    assert (code, lines[0]) == (1, f"prod {where} WARN Warn: stack.")
    assert lines[1].startswith(f"new {where} FAIL No backstop is deployed. Fail: cluster.")
    assert lines[-1] == f"gpu-backstop doctor --cluster new --region {REGION} --profile ml"
    assert [(one["account"], one["ok"]) for one in found["clusters"]] == [(ACCOUNT, True), (ACCOUNT, False)]
    assert "--profile ml\n" in advice
