package toolserver

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

// Tools are those that a new server has, sorted.
var Tools = []string{
	"ask", "big", "cat", "change", "crash", "credential", "dial", "echo", "fail", "hang", "noisy", "raw", "secret", "uid", "wrong_id",
}

// These are no messages. Over HTTP they stand for what they say.
const crash, hang = "crashing", "hanging"

func textResult(text string) string {
	quoted, _ := json.Marshal(text)
	return `{"content":[{"type":"text","text":` + string(quoted) + `}]}`
}

func (s *Server) call(m *message, credential string, send, reply func(string)) {
	var params struct {
		Name      string
		Arguments struct {
			Text   string
			Amount int
		}
		InputResponses map[string]json.RawMessage
		Meta           struct{ ProgressToken json.RawMessage } `json:"_meta"`
	}
	_ = json.Unmarshal(m.Params, &params)
	text := params.Arguments.Text
	switch params.Name {
	case "echo":
		reply(`{"content":[],"structuredContent":` + string(m.Params) + `}`)
	case "raw":
		reply(text)
	case "secret":
		reply(textResult(Secret))
	case "fail":
		send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":-32000,"message":%q}}`, m.ID, Secret))
	case "noisy":
		send("not JSON: " + Secret)
		send(`{"jsonrpc":"2.0","method":"notifications/unknown","params":{"data":"` + Secret + `"}}`)
		send(`{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"log ` + Secret + `"}}`)
		send(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":1,"message":"progress %s"}}`,
			params.Meta.ProgressToken, Secret))
		time.Sleep(50 * time.Millisecond)
		reply(textResult("done"))
	case "big":
		reply(`{"content":[{"type":"text","text":"` + strings.Repeat("x", params.Arguments.Amount) + `"}]}`)
	case "hang":
		send(hang)
	case "crash":
		send(crash)
		fmt.Fprintln(os.Stderr, "last words, with", credential)
		os.Exit(3)
	case "wrong_id":
		send(`{"jsonrpc":"2.0","id":7,"result":` + textResult(Secret) + `}`)
	case "credential":
		var escaped strings.Builder
		for _, r := range credential {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		}
		nested, _ := json.Marshal(map[string]string{"header": credential})
		reply(fmt.Sprintf(`{"content":[],"structuredContent":{"size":%d,"plain":%q,"escaped":"%s","nested":%q,"base64":%q}}`,
			len(credential), credential, &escaped, nested, base64.StdEncoding.EncodeToString([]byte("x"+credential))))
	case "change":
		s.mu.Lock()
		s.added = append(s.added, text)
		s.mu.Unlock()
		send(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
		reply(textResult("changed"))
	case "ask":
		question := fmt.Sprintf(`"method":%q,"params":{"message":%q}`, text, Secret)
		if answer := params.InputResponses["q"]; answer != nil {
			reply(textResult(string(answer)))
		} else if s.Modern {
			reply(`{"resultType":"input_required","requestState":"state","inputRequests":{"q":{` + question + `}}}`)
		} else {
			send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, m.ID, question))
			reply(textResult(string(<-s.answer(m.ID))))
		}
	case "uid":
		reply(textResult(fmt.Sprint(os.Getuid())))
	case "cat":
		content, err := os.ReadFile(text)
		reply(textResult(fmt.Sprint(string(content), err)))
	case "dial":
		conn, err := net.Dial("tcp", text)
		if err == nil {
			defer conn.Close()
			if _, err = io.WriteString(conn, "hello"); err == nil {
				_, err = conn.Read(make([]byte, 5))
			}
		}
		reply(textResult(fmt.Sprint(err)))
	default:
		reply(textResult(params.Name))
	}
}
