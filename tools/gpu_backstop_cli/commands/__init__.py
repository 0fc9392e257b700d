"""One module for each command or group of commands. main.py lists them, each with its example.

Each imports what is slow (boto3, kubernetes, CDK, pydantic) inside the command that needs it, so that `--help` answers
at once.
"""
