"""`python -m gpu_backstop_cdk.schema`, the released name of `python -m gpu_backstop_config.schema`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("gpu_backstop_config.schema", run_name="__main__")
