# MANAGER_PASSWORD=... LLM_URL=http://localhost:8080/v1 uvicorn app:app --app-dir examples/service --timeout-graceful-shutdown 2
name: desk
description: A support chat. The front desk hands questions about money to billing, which keeps the customer.

input:
  fields:
    - {name: message, type: string, required: true}
    - {name: messages, type: array, required: true}
    - {name: previous, type: object}  # the output of the chat's last turn

providers:
  llm:
    base_url: ${LLM_URL:-http://localhost:8080/v1}
    api_key: ${LLM_API_KEY:-}
    default_model: ${LLM_MODEL:-default}
    prices: {default: {input: 0.25, output: 2}}

nodes:
  - {id: start, type: start}

  - id: front
    type: generate
    config:
      provider: llm
      template: front
      messages: input.messages
      stream: true
      summarize: true
      tools: [{name: to_billing, ref: to_billing, ends_turn: true}]

  - id: billing
    type: generate
    config:
      provider: llm
      template: billing
      messages: input.messages
      stream: true
      summarize: true
      tools:
        - name: refund
          ref: refund
          description: Ask a manager to refund an amount.
          parameters:
            type: object
            properties: {amount: {type: number}}
            required: [amount]

  - id: front_replies
    type: response
    config:
      output: {reply: front.output, desk: {value: front}}

  - id: billing_replies
    type: response
    config:
      output: {reply: billing.output, desk: {value: billing}}

edges:
  - {from: start, to: billing, condition: "input.previous && input.previous.desk == 'billing'"}
  - {from: start, to: front, is_default: true}
  - {from: front, to: billing, condition: "front._tool.name == 'to_billing'"}
  - {from: front, to: front_replies, is_default: true}
  - {from: billing, to: billing_replies}

subgraphs:
  refund:
    nodes:
      - id: manager  # who may answer with another amount
        type: checkpoint
        config:
          output: {amount: input.amount}
          fields:
            - {name: approved, type: boolean, required: true}
            - {name: amount, type: number}
      - id: pay
        type: pay_back
        config:
          variables: {amount: [manager.amount, input.amount], approved: manager.approved}
      - id: done
        type: response
        config:
          output: {result: pay.result}
    edges:
      - {from: manager, to: pay}
      - {from: pay, to: done}

templates:
  front:
    system_prompt: You work at a shop's front desk. Pass questions about money on to billing.
  billing:
    system_prompt: You work at a shop's billing desk.
