/* Tells whoever runs this process of something that is no failure, from code that has no caller. */
#pragma once

/* Without a handler, a notice is a warning in the log. Set it before there is a second thread. */
void notice_set_handler(void (*handler)(const char *text));

/* An empty text is no notice. */
void notice_give(const char *format, ...) __attribute__((format(printf, 1, 2)));
