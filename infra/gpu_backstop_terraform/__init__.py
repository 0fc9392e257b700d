"""gpu-backstop for Terraform and OpenTofu: the construct's template, translated into a native module."""
