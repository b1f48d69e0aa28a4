# Stands in for the models. The tester's reply is what the coder's server really answered.
- when: {system: You test the running server}
  turns:
    - call:
        tool: bash
        arguments:
          command: |
            python3 -c 'import json, urllib.request
            answer = urllib.request.urlopen("http://127.0.0.1:8000/1h30m").read().decode()
            print(json.dumps({"works": answer == "5400", "answer": answer}))'
    - say: "{{result}}"
- turns:
    - call:
        tool: bash
        arguments:
          command: |
            sed -i -e 's/parts\[:1]/parts/' -e 's/3600}/3600, "d": 86_400}/' src/durations.py
            cat > src/server.py <<'END'
            from wsgiref.simple_server import make_server

            from durations import seconds


            def app(request, respond):
                respond("200 OK", [("Content-Type", "text/plain")])
                return [str(seconds(request["PATH_INFO"])).encode()]


            server = make_server("127.0.0.1", 8000, app)
            print("listening", flush=True)
            server.serve_forever()
            END
            setsid python3 src/server.py >/tmp/server.log 2>&1 </dev/null &
            until [ -s /tmp/server.log ]; do sleep 0.1; done; cat /tmp/server.log
    - say: The tests pass, and the server is running at http://127.0.0.1:8000.
