"""A chat with the prompt support/chat, through the OpenAI SDK. Each line of stdin is a question.

OPENAI_BASE_URL is https://HOST/api/v3/projects/default/openai/v1, and OPENAI_API_KEY a token.
"""

import json
import sys

from openai import OpenAI

ORDERS = {"A-1042": {"state": "shipped", "expected": "Friday"}}

client, messages = OpenAI(), []
for question in filter(str.strip, sys.stdin):
    messages.append({"role": "user", "content": question})
    for _ in range(5):
        reply = client.chat.completions.create(model="support/chat", messages=messages)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            print(message.content)
            break
        for call in message.tool_calls:
            order = ORDERS.get(json.loads(call.function.arguments)["number"], "No such order.")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(order)})
