# A team's root module, which makes every id and ARN that the backstop takes.
provider "aws" {
  s3_use_path_style = true
  max_retries       = 1 # or a call that moto lacks looks like a hang
}

resource "aws_vpc" "eks" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "eks" {
  vpc_id     = aws_vpc.eks.id
  cidr_block = "10.0.1.0/24"
}

resource "aws_security_group" "eks" {
  vpc_id = aws_vpc.eks.id
}

resource "aws_kms_key" "own" {}
resource "aws_secretsmanager_secret" "pagerduty" {}
resource "aws_secretsmanager_secret" "slack" {}

module "backstop" {
  source                    = "./backstop"
  vpc_id                    = aws_vpc.eks.id
  subnet_ids                = [aws_subnet.eks.id]
  cluster_security_group_id = aws_security_group.eks.id
  kms_key_arn               = aws_kms_key.own.arn
  pagerduty_secret_arn      = aws_secretsmanager_secret.pagerduty.arn
  slack_secret_arn          = aws_secretsmanager_secret.slack.arn
}
