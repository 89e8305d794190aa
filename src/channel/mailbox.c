#include "channel/mailbox.h"

#include "base/cleanup.h"

#include <event2/event.h>
#include <pthread.h>
#include <sys/eventfd.h>

STAILQ_HEAD(work_list, work);

struct mailbox {
    pthread_mutex_t lock;
    struct work_list posted;
    int fd;
};

static void on_mail(int fd, short events, void *data)
{
    struct mailbox *mailbox = data;
    struct work_list taken = STAILQ_HEAD_INITIALIZER(taken);
    eventfd_read(fd, &(eventfd_t){ 0 });
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_CONCAT(&taken, &mailbox->posted);
    pthread_mutex_unlock(&mailbox->lock);
    for (struct work *work = STAILQ_FIRST(&taken), *next; work; work = next) {
        next = STAILQ_NEXT(work, link);
        work->run(work);
    }
}

struct mailbox *mailbox_new(struct event_base *loop)
{
    auto_close int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    auto_free struct mailbox *mailbox = fd < 0 ? NULL : malloc(sizeof(*mailbox));
    struct event *mail =
        mailbox ? event_new(loop, fd, EV_READ | EV_PERSIST, on_mail, mailbox) : NULL;
    if (!mail || event_add(mail, NULL) < 0)
        return NULL;
    *mailbox = (struct mailbox){ PTHREAD_MUTEX_INITIALIZER,
                                 STAILQ_HEAD_INITIALIZER(mailbox->posted), take_fd(&fd) };
    return take_pointer(&mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct work *work)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = STAILQ_EMPTY(&mailbox->posted);
    STAILQ_INSERT_TAIL(&mailbox->posted, work, link);
    pthread_mutex_unlock(&mailbox->lock);
    if (was_empty)
        eventfd_write(mailbox->fd, 1);
}

bool mailbox_is_empty(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    bool is_empty = STAILQ_EMPTY(&mailbox->posted);
    pthread_mutex_unlock(&mailbox->lock);
    return is_empty;
}
