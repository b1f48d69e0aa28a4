"""The spending caps of work that was given none. Tokens stand in where a model has no price."""

TICKET_USD, BATCH_USD = 5, 50
TICKET_TOKENS, BATCH_TOKENS = 5_000_000, 50_000_000
