description: Researches a question in a browser, has its findings checked, and answers in JSON.
prompt: research
models: [claude-sonnet-5-5]
max_steps: 60
tools:
  - type: mcp
    name: browser
    url: http://127.0.0.1:8203/mcp
    include: [search, open_page]

  - type: agent
    name: check_findings
    agent: research-checker
    description: >-
      Have a second reader check findings against their sources. It cannot open pages, so give it
      each claim with the page's path and the exact words that support it.

output_schema:
  type: object
  properties:
    answer: {type: string, description: "The conclusion, in up to three sentences."}
    findings:
      type: array
      items:
        type: object
        properties:
          claim: {type: string}
          source: {type: string, description: The path of the page.}
          confirmed: {type: boolean, description: Whether the checker found it supported.}
        required: [claim, source, confirmed]
        additionalProperties: false
    open_questions: {type: array, items: {type: string}}
  required: [answer, findings, open_questions]
  additionalProperties: false
