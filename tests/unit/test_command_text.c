#include "base/text.h"
#include "service/sandboxes/command_text.h"
#include "support/check.h"

/* A tab stands for the NUL after each string. */
static struct buf strings_of(const char *text)
{
    struct buf strings = { 0 };
    for (const char *c = text; *c; c++)
        buf_add_char(&strings, (char)(*c == '\t' ? '\0' : *c));
    buf_add_char(&strings, '\0');
    return strings;
}

static void expect(const char *words, const char *variables, const char *wanted)
{
    auto_buf struct buf arguments = strings_of(words);
    auto_buf struct buf environment = strings_of(variables);
    auto_buf struct buf text = { 0 };
    command_text_add(&text, buf_span(&arguments), buf_span(&environment));
    assert_string_equal(buf_span(&text).data, wanted);
}

static void an_ordinary_command_is_as_a_shell_would_read_it(void **state)
{
    expect("ls\t-la\t/workspace", "", "ls -la /workspace");
    expect("sh\t-c\techo 'a b' > x\t", "", "sh -c 'echo '\\''a b'\\'' > x' ''");
    expect("npm\tinstall\t@vercel/sandbox@2.1.0", "", "npm install @vercel/sandbox@2.1.0");
    expect("git\tcommit\t--author=Ann", "", "git commit --author=Ann");
    expect("llm\t--max-tokens\t100\t--key-file\t/a/b", "", "llm --max-tokens 100 --key-file /a/b");
    expect("login\t--no-password\t-v", "", "login --no-password -v");
    expect("ls\tsrc/Components/Button2/IndexPage/Layouts", "",
           "ls src/Components/Button2/IndexPage/Layouts");
    expect("docker\trun\t-u\t1000", "", "docker run -u 1000");
    expect("mysql\t-p\tshop", "", "mysql -p shop");
    expect("mkdir\t-p\tkeys", "", "mkdir -p keys");
    expect("npm\tconfig\tset\tregistry\tr.test", "", "npm config set registry r.test");
    expect("echo\tproduction", "MODE=production", "echo production");
    expect("curl\thttps://a.test:8443/b?page=2", "", "curl 'https://a.test:8443/b?page=2'");
}

static void a_variables_secret_is_masked_wherever_it_is(void **state)
{
    expect("mysql\t-pswordfish\tswordfish2", "A=b\tDB_PASSWORD=swordfish",
           "mysql -p[masked] [masked]2");
}

static void what_is_written_as_a_secret_is_masked(void **state)
{
    static const char *const cases[][2] = {
        { "login\t--password\ttwo words\tann", "login --password '[masked]' ann" },
        { "login\t--password=two words\tann", "login '--password=[masked]' ann" },
        { "env\tAPI_KEY=abc\tls", "env API_KEY=[masked] ls" },
        { "docker\t--env=API_KEY=abc", "docker --env=API_KEY=[masked]" },
        { "sh\t-c\tTOKEN=abc ls", "sh -c 'TOKEN=[masked] ls'" },
        { "sh\t-c\texport TOKEN=\"a b\"; ls", "sh -c 'export TOKEN=\"[masked]\"; ls'" },
        { "curl\t-H\tAuthorization: Bearer abc", "curl -H 'Authorization: Bearer [masked]'" },
        { "curl\t-H\tX-Api-Key: abc", "curl -H 'X-Api-Key: [masked]'" },
        { "curl\t-u\tann:abc", "curl -u [masked]" },
        { "curl\t-d\t{\"password\": \"a b\"}", "curl -d '{\"password\": \"[masked]\"}'" },
        { "curl\t-d\t{\"password\":\"abc\"}", "curl -d '{\"password\":\"[masked]\"}'" },
        { "curl\thttps://a.test/?a=1&token=abc", "curl 'https://a.test/?a=1&token=[masked]'" },
        { "git\tclone\thttps://ann:abc@a.test/b", "git clone https://[masked]@a.test/b" },
        { "psql\tpostgres://ann:a&(b)?c@db/x", "psql 'postgres://[masked]@db/x'" },
        { "curl\t-uann:abc\t--user=ann:abc", "curl -u[masked] --user=[masked]" },
        { "login\t--password\t-hunter2\t-v", "login --password [masked] -v" },
        { "curl\t-H\tAuthorization: ApiKey abc\ta", "curl -H 'Authorization: [masked]' a" },
        { "sh\t-c\tPGPASSWORD=a\\&b psql", "sh -c 'PGPASSWORD=[masked] psql'" },
        { "bash\t-ic\tPASSWORD=a; rm b", "bash -ic 'PASSWORD=[masked]; rm b'" },
        { "aws\tq7RbVw2KxTnPEMZ/L4GDANC/hYuWfiQZmT8sJdKe", "aws [masked]" },
        { "deploy\tsk-proj-4f8Qx91LmZ0pT7vB2nHs", "deploy [masked]" },
        { "python3\t-c\tpassword = \"a b\"; n = 1", "python3 -c 'password = \"[masked]\"; n = 1'" },
        { "tsx\t-e\tlet apiKey: string = \"a\"", "tsx -e 'let apiKey: [masked] = \"[masked]\"'" },
        { "php\t-r\t[\"secret\" => \"a\"]", "php -r '[\"secret\" => \"[masked]\"]'" },
        { "aws\tconfigure\tset\taws_secret_access_key\tabc",
          "aws configure set aws_secret_access_key [masked]" },
        { "npm\tconfig\tset\t//r/:_authToken\tabc", "npm config set //r/:_authToken [masked]" },
        { "/usr/bin/mysql\t-u\tann\t-pabc\tshop", "/usr/bin/mysql -u ann -p[masked] shop" },
        { "sh\t-c\tmysql -p\"a b\" shop", "sh -c 'mysql -p\"[masked]\" shop'" },
        { "docker\tlogin\t-p\tabc\tr.test", "docker login -p [masked] r.test" },
        { "mysql\t-e\tSHOW TABLES;\t-pabc", "mysql -e 'SHOW TABLES;' -p[masked]" },
        { "mongosh\tdb?a=1&b=2\t-p\tabc", "mongosh 'db?a=1&b=2' -p [masked]" },
        { "sh\t-c\tsqlcmd -Q \"SELECT 1;\" -P abc", "sh -c 'sqlcmd -Q \"SELECT 1;\" -P [masked]'" },
        { "redis-cli\t-h\tmongo\t-a\tabc", "redis-cli -h mongo -a [masked]" },
        { "sshpass\t-p\tabc\tssh\t-p\t22", "sshpass -p [masked] ssh -p 22" },
        { "echo\t-----BEGIN RSA PRIVATE KEY-----\nab/cd/ef\n-----END RSA PRIVATE KEY-----\tb",
          "echo '-----BEGIN RSA PRIVATE KEY[masked]-----END RSA PRIVATE KEY-----' b" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect(cases[i][0], "", cases[i][1]);
}

static void a_long_command_is_cut_and_shows_no_start_of_a_secret(void **state)
{
    auto_buf struct buf words = { 0 };
    auto_buf struct buf wanted = { 0 };
    char filler[991] = "";
    memset(filler, 'x', sizeof(filler) - 1);
    buf_printf(&words, "echo\t%sswordfish%100000s", filler, "");
    buf_printf(&wanted, "echo %s[masked] …", filler);
    expect(words.data, "PASSWORD=swordfish", wanted.data);
}

static void bytes_that_are_no_text_become_text(void **state)
{
    expect("cat\t\xff", "", "cat '\xef\xbf\xbd'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_ordinary_command_is_as_a_shell_would_read_it),
        cmocka_unit_test(a_variables_secret_is_masked_wherever_it_is),
        cmocka_unit_test(what_is_written_as_a_secret_is_masked),
        cmocka_unit_test(a_long_command_is_cut_and_shows_no_start_of_a_secret),
        cmocka_unit_test(bytes_that_are_no_text_become_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
