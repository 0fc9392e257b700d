# yaml-language-server: $schema=../docs/backstop.schema.json
cluster: prod
emails: [oncall@example.com]

churn: cap                # when replacements fail too, cap the pool until a trial node works
remove: [down, degraded]  # also a Ready node with a broken GPU, which Karpenter's repair should have replaced
