description: Searches and edits a user's files, and keeps their task list.
prompt: workspace
models: [claude-sonnet-5-5]
tools:
  - type: files

  - type: http
    name: list_tasks
    description: List the open tasks in the user's own task list.
    input_schema: {type: object, properties: {}}
    method: GET
    url: http://127.0.0.1:8202/tasks
    connection: tasks
    effect: read

  - type: http
    name: add_task
    description: Add one task to the user's own task list.
    input_schema:
      type: object
      properties:
        title: {type: string, description: "What to do, starting with a verb."}
        source: {type: string, description: The path of the file that it comes from.}
      required: [title]
      additionalProperties: false
    url: http://127.0.0.1:8202/tasks
    connection: tasks
    effect: idempotent # The API honours Idempotency-Key.
