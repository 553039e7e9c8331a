"""The REST door: the routes of QingLong, and the stored-prompt call of the OpenAI SDK."""
