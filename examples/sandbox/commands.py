"""Runs a command in a microVM, and then lets a script use the same one."""

import cordon

SOURCE = """const { stdout } = await sandbox.exec(["grep", "-c", input, "fruit.txt"]);
            return Number(stdout);"""

with cordon.Sandbox(env={"LC_ALL": "C"}) as sandbox:
    sandbox.write_file("fruit.txt", "pear\napple\npear\n")
    print(sandbox.exec(["sort", "-u", "fruit.txt"]).stdout.strip())

    result = cordon.run(SOURCE, input="pear", host_functions={"sandbox": sandbox.host_functions()})
    assert result.status == "completed"
    print(result.value)
