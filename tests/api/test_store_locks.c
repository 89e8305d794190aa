/* The store's file locks, across connections, forks and kills, as a POSIX lock meets them. */
#include "support/harness.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Where SQLite keeps a read lock for as long as a connection is open. */
enum {
    DATABASE_BYTE = 0x40000002,
    SHM_BYTE = 128
};

static int wait_for(pid_t pid)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

/* Asks from another process, which would see POSIX locks of this one too. */
static bool is_locked(const char *suffix, off_t offset)
{
    char path[4096];
    snprintf(path, sizeof(path), "%s%s", store_path, suffix);
    pid_t pid = fork();
    if (pid == 0) {
        struct flock byte = { .l_type = F_WRLCK, .l_start = offset, .l_len = 1 };
        int fd = open(path, O_RDWR | O_CLOEXEC);
        _exit(fcntl(fd, F_SETLK, &byte) < 0 && errno == EAGAIN);
    }
    return wait_for(pid) != 0;
}

static void assert_in_use(bool expected)
{
    assert_int_equal(is_locked("", DATABASE_BYTE), expected);
    assert_int_equal(is_locked("-shm", SHM_BYTE), expected);
}

static void close_store(void)
{
    cordon_store_close(take_pointer(&store));
}

static void closing_another_descriptor_leaves_them(void **state)
{
    assert_int_equal(close(open(store_path, O_RDONLY | O_CLOEXEC)), 0);
    assert_in_use(true);
    close_store();
    assert_in_use(false);
}

static void they_last_until_the_last_connection_closes(void **state)
{
    cordon_store *second;
    assert_int_equal(cordon_store_open(store_path, &second, NULL), 0);
    close_store();
    assert_in_use(true);
    cordon_store_close(second);
    assert_in_use(false);
}

static void a_child_that_frees_the_store_leaves_them(void **state)
{
    pid_t pid = fork();
    if (pid == 0) {
        close_store();
        _exit(0);
    }
    assert_int_equal(wait_for(pid), 0);
    assert_in_use(true);
}

static void a_child_may_close_every_descriptor_and_open_the_store_again(void **state)
{
    pid_t pid = fork();
    if (pid == 0) {
        close_store();
        closefrom(STDERR_FILENO + 1);
        _exit(cordon_store_open(store_path, &store, NULL) < 0);
    }
    assert_int_equal(wait_for(pid), 0);
}

static void a_child_does_not_keep_those_of_a_killed_parent(void **state)
{
    close_store();
    int pipe_fds[2];
    assert_int_equal(pipe2(pipe_fds, O_CLOEXEC), 0);
    pid_t parent = fork();
    if (parent == 0) {
        if (cordon_store_open(store_path, &store, NULL) < 0)
            _exit(1);
        /* The child keeps the store that it inherits, until the test closes the pipe. */
        if (fork() == 0) {
            close(pipe_fds[1]);
            kill(getppid(), SIGKILL);
            _exit((int)read(pipe_fds[0], &(char){ 0 }, 1));
        }
        pause();
    }
    assert_int_equal(wait_for(parent), SIGKILL);
    assert_in_use(false);
    assert_int_equal(cordon_store_open(store_path, &store, NULL), 0);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

static void a_read_only_store_is_locked_too(void **state)
{
    close_store();
    assert_int_equal(chmod(store_path, 0400), 0);
    pid_t pid = fork();
    if (pid == 0) {
        /* Without its capabilities, root is bound by the mode too. */
        struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
        if (syscall(SYS_capset, &header, none) < 0)
            _exit(1);
        if (cordon_store_open(store_path, &store, NULL) < 0)
            _exit(2);
        raise(SIGSTOP);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, WUNTRACED), pid);
    assert_true(WIFSTOPPED(status));

    char shm_path[4096];
    snprintf(shm_path, sizeof(shm_path), "%s-shm", store_path);
    chmod(store_path, 0600);
    chmod(shm_path, 0600);
    bool has_locks = is_locked("", DATABASE_BYTE) && is_locked("-shm", SHM_BYTE);
    kill(pid, SIGCONT);
    assert_int_equal(wait_for(pid), 0);
    assert_true(has_locks);
    assert_int_equal(cordon_store_open(store_path, &store, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(closing_another_descriptor_leaves_them),
        api_test(they_last_until_the_last_connection_closes),
        api_test(a_child_that_frees_the_store_leaves_them),
        api_test(a_child_may_close_every_descriptor_and_open_the_store_again),
        api_test(a_child_does_not_keep_those_of_a_killed_parent),
        api_test(a_read_only_store_is_locked_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
