"""The construct's template, with `{"Ref": NAME}` in place of the value of each of the module's variables."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpu_backstop.resource_names import DeployTool
from gpu_backstop.settings import Settings
from gpu_backstop_cdk.synthesis import template_only_app
from gpu_backstop_terraform.properties import Json
from gpu_backstop_terraform.variables import variables_of


def synthesize_for_terraform(settings: Settings) -> Json:
    import aws_cdk as cdk

    from gpu_backstop_cdk.backstop import GpuBackstopStack

    own: dict[str, Any] = {"deploy_with": DeployTool.TERRAFORM}
    vpc: dict[str, Any] = {}
    for variable in variables_of(settings):
        section, _, key = variable.key.rpartition(".")
        reference = {"Ref": variable.name}
        (vpc if section else own)[key] = (cdk.Token.as_list if variable.is_list else cdk.Token.as_string)(reference)
    own["vpc"] = settings.vpc and settings.vpc.model_copy(update=vpc)

    with TemporaryDirectory(prefix="gpu-backstop-") as folder:
        app = template_only_app(Path(folder))
        no_bootstrap = cdk.DefaultStackSynthesizer(generate_bootstrap_version_rule=False)
        stack = GpuBackstopStack(app, settings=settings.model_copy(update=own), synthesizer=no_bootstrap)
        return dict(app.synth().get_stack_artifact(stack.artifact_id).template)
