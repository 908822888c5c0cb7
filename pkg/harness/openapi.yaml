openapi: 3.1.0
info:
  title: papd harness
  version: "1"
  description: >-
    A task's tools. Connect to the unix socket $PAPD_HARNESS, or to $PAPD_HARNESS_URL.
    There is no token: the kernel says which task is calling. The same tools, with
    resources and prompts, are served over the Model Context Protocol at /mcp.
servers:
  - url: http://127.112.97.112:81
paths:
  /v1/tools:
    get:
      operationId: listTools
      summary: List the tools that the task may call in its present state
      responses:
        "200":
          description: The tools, in the order of the template's rules
          content: {application/json: {schema: {$ref: "#/components/schemas/Catalog"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/tools/{name}:
    post:
      operationId: callTool
      summary: Call a tool
      description: A labelled result is sent only once the task has been narrowed.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string, maxLength: 4096}}
      requestBody:
        description: >-
          The arguments: at most 8 MiB, nested at most 64 deep, with no two keys of an
          object the same but for letter case. An empty body is no arguments.
        content: {application/json: {schema: {type: object}}}
      responses:
        "200":
          description: The tool ran. isError says whether it failed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Result"}}}
        default: {$ref: "#/components/responses/Refusal"}
components:
  responses:
    Refusal:
      description: >-
        403 if the template denies the call; 400, 408 or 413 for a bad request; 429 past a
        limit; 502 if the server failed; 503 if the call was cancelled or its response withheld.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
  schemas:
    Catalog:
      type: object
      required: [state, version, tools]
      properties:
        state: {type: string}
        version: {type: integer}
        tools: {type: array, items: {$ref: "#/components/schemas/Tool"}}
        problems: {type: array, items: {type: string}, description: Why granted tools are missing}
    Tool:
      type: object
      required: [name, inputSchema, operation]
      properties:
        name: {type: string}
        description: {type: string}
        inputSchema: {type: object, description: The server's JSON Schema, less what the template forbids}
        operation: {enum: [read, create, update, delete, store, call]}
        digest: {type: string, description: What a template's pin takes}
    Result:
      type: object
      description: An MCP tool result, with any other fields that the server gave it
      properties:
        content: {type: array, items: {type: object}}
        structuredContent: {}
        isError: {type: boolean}
    Refusal:
      type: object
      required: [error, reason, state, version, ran]
      properties:
        error: {type: string}
        reason: {type: string, description: As in the activity log}
        state: {type: string}
        version: {type: integer}
        ran: {enum: ["yes", "no", unknown]}
