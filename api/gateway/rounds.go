package gateway

import (
	"time"

	"github.com/assay-mcp/assay/verify/guard"
)

const (
	inputRequired = "input_required"
	// maxRounds bounds how often one call may ask for more, and maxQuestions what it may ask each time.
	maxRounds, maxQuestions = 32, 32
	// roundGap spaces the rounds of a server that asks for nothing but another one.
	roundGap = 250 * time.Millisecond
)

// rounds serves a client of the legacy era from a stateless server. What the server wants with
// its next round, the client is asked for as if the server had sent a request.
func (c *call) rounds() guard.Message {
	for range maxRounds {
		answer := c.send(c.ctx, c.relay)
		result := parse(answer.Result)
		if result.text("resultType") != inputRequired {
			return answer
		}
		requests, responses := result.at("inputRequests"), object{}
		if len(requests) > maxQuestions {
			break
		}
		for _, member := range requests {
			asked := parse(member.Value)
			question := guard.Message{Method: asked.text("method"), Params: asked.get("params")}
			if !c.client.profile.takes(question) {
				return failure(codeServerFailed, "%s asks for what the client has not declared that it can give", c.server.name)
			}
			response, err := c.ask(c.ctx, question)
			if err != nil {
				return failure(codeRefused, "%s asked for input, and %v", c.server.name, err)
			}
			responses = responses.with(member.Key, response.json())
		}
		c.upstream = c.upstream.with("requestState", result.get("requestState")).with("inputResponses", responses.json())
		if len(requests) == 0 {
			c.upstream = c.upstream.without("inputResponses")
			select {
			case <-time.After(roundGap):
			case <-c.ctx.Done():
			}
		}
	}
	return failure(codeServerFailed, "%s asks for more than the limit of %d rounds of %d questions", c.server.name, maxRounds, maxQuestions)
}
