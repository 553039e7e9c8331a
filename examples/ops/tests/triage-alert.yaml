# The prompt's own output schema is checked on every answer. These narrow it down.
tests:
  - description: pages for a critical service
    vars:
      alert: The payments service is down, and every checkout fails.
      critical: [payments]
    assert:
      - type: is-json
        value: {properties: {action: {const: page}}}

  - description: lets a distant deadline wait
    vars:
      alert: The certificate of the staging site expires in 40 days.
    assert:
      - type: is-json
        value: {properties: {action: {enum: [ticket, ignore]}}}
