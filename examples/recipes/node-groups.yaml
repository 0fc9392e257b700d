# yaml-language-server: $schema=../../docs/backstop.schema.json
cluster: prod
emails: [oncall@example.com]

remove: [down, unjoined]  # a group keeps an instance that never joins
churn: cap                # suspend the group's launches if replacements fail too
