from fsstore.cli import app

app(prog_name="fsstore")
