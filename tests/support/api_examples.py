"""Requests made from nothing but the examples in the OpenAPI document."""


def example_requests(document):
    """The keyword arguments for httpx's `request`, by operation id."""
    return {
        route["operationId"]: _request(method, path, route)
        for path, methods in document["paths"].items()
        for method, route in methods.items()
    }


def _request(method, path, route):
    values = {"path": {}, "query": {}, "header": {}}
    for each in route.get("parameters", []):
        for example in each.get("examples", {}).values():
            values[each["in"]][each["name"]] = example["value"]
    body = route.get("requestBody", {}).get("content", {}).get("application/json", {})
    for name, value in values["path"].items():
        path = path.replace(f"{{{name}}}", value)
    return {"method": method, "url": path, "params": values["query"], "json": body.get("example")}
