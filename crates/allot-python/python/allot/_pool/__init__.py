"""`allot.Executor`.

Each of its processes is an ordinary command with a port, which the client reaches through the master. The master
carries bytes and never looks into them. `remote` has what those processes run. The rest is the client's side: `executor`
is the interface, `pool` decides how many processes there are and which gets which calls, `member` follows one command,
and `link` talks to its process.
"""
