// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Bugs for `cordon check` to find. Writing a function's name to /proc/planted runs it. Load it only in a
 * guest. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>

#ifdef CONFIG_KFENCE
#include <linux/kfence.h>
#else
#define is_kfence_address(address) false
#endif

#define KFENCE_TRIES 5000

static DEFINE_MUTEX(first_mutex);
static DEFINE_MUTEX(second_mutex);
static DEFINE_MUTEX(forgotten_mutex);
static DEFINE_MUTEX(idle_mutex);
static DEFINE_MUTEX(busy_mutex);
static DECLARE_RWSEM(table_rwsem);
static DEFINE_SPINLOCK(first_spinlock);
static DEFINE_SPINLOCK(second_spinlock);

#define NEST(take_outer, outer, take_inner, inner, release_inner, release_outer)                             \
	({                                                                                                   \
		take_outer(&outer);                                                                          \
		take_inner(&inner);                                                                          \
		release_inner(&inner);                                                                       \
		release_outer(&outer);                                                                       \
		barrier();                                                                                   \
	})

static void forward(void)
{
	NEST(mutex_lock, first_mutex, mutex_lock, second_mutex, mutex_unlock, mutex_unlock);
	NEST(down_read, table_rwsem, mutex_lock, busy_mutex, mutex_unlock, up_read);
	NEST(spin_lock, first_spinlock, spin_lock, second_spinlock, spin_unlock, spin_unlock);
}

static void backward(void)
{
	NEST(mutex_lock, second_mutex, mutex_lock, first_mutex, mutex_unlock, mutex_unlock);
	NEST(mutex_lock, busy_mutex, down_write, table_rwsem, up_write, mutex_unlock);
	NEST(spin_lock, second_spinlock, spin_lock, first_spinlock, spin_unlock, spin_unlock);
}

/* No bug: it cannot block. */
static void backward_by_trylock(void)
{
	mutex_lock(&second_mutex);
	if (mutex_trylock(&first_mutex))
		mutex_unlock(&first_mutex);
	mutex_unlock(&second_mutex);
}

static void leave_held(void)
{
	mutex_init(&forgotten_mutex);
	mutex_lock(&forgotten_mutex);
	barrier();
}

static void unlock_idle(void)
{
	mutex_unlock(&idle_mutex);
	barrier();
}

/* No bug, but two at once contend. */
static void hold_a_while(void)
{
	mutex_lock(&busy_mutex);
	msleep(700);
	mutex_unlock(&busy_mutex);
}

/* Widgets are never freed, so miscounting them harms nothing. */
static struct widget {
	int references;
} widgets[3];

/* Keeps them as functions of these names, which a rule can name. */
#define PROBED noinline __attribute__((noipa))

static PROBED struct widget *widget_new(int slot)
{
	widgets[slot].references = 1;
	return &widgets[slot];
}

static PROBED void widget_get(struct widget *widget)
{
	widget->references++;
}

static PROBED void widget_put(struct widget *widget)
{
	widget->references--;
}

static __always_inline void use_widget(int slot, int gets, int puts)
{
	struct widget *widget = widget_new(slot);

	while (gets--)
		widget_get(widget);
	while (puts--)
		widget_put(widget);
	barrier();
}

static void balance_widget(void)
{
	use_widget(0, 1, 2);
}

static void leak_widget(void)
{
	use_widget(1, 1, 1);
}

static void underflow_widget(void)
{
	use_widget(2, 1, 3);
}

static void leak_module(void)
{
	__module_get(THIS_MODULE);
	barrier();
}

static void underflow_refcount(void)
{
	static refcount_t references;

	refcount_set(&references, 0);
	if (refcount_dec_and_test(&references))
		pr_info("planted: released\n");
	barrier();
}

/* Only an object that KFENCE guards is overrun, so no other memory is harmed. */
static void overflow(void)
{
	bool is_guarded = false;
	int try;

	for (try = 0; try < KFENCE_TRIES && !is_guarded; try++) {
		char *object = kmalloc(32, GFP_KERNEL);

		OPTIMIZER_HIDE_VAR(object);
		is_guarded = is_kfence_address(object);
		if (is_guarded)
			WRITE_ONCE(object[32], 1);
		kfree(object);
		usleep_range(1000, 2000);
	}
}

#define ACTION(function) {#function, function}

static const struct {
	const char *name;
	void (*run)(void);
} actions[] = {
	ACTION(forward),	  ACTION(backward),	ACTION(backward_by_trylock), ACTION(leave_held),
	ACTION(unlock_idle),	  ACTION(hold_a_while), ACTION(balance_widget),	     ACTION(leak_widget),
	ACTION(underflow_widget), ACTION(leak_module),	ACTION(underflow_refcount),  ACTION(overflow),
};

static ssize_t planted_write(struct file *file, const char __user *text, size_t size, loff_t *position)
{
	char name[32] = {};
	size_t i;

	if (size >= sizeof(name) || copy_from_user(name, text, size))
		return -EINVAL;
	for (i = 0; i < ARRAY_SIZE(actions); i++) {
		if (sysfs_streq(name, actions[i].name)) {
			actions[i].run();
			return size;
		}
	}
	return -EINVAL;
}

static const struct proc_ops planted_operations = {.proc_write = planted_write};

static int __init planted_init(void)
{
	return proc_create("planted", 0200, NULL, &planted_operations) ? 0 : -ENOMEM;
}

static void __exit planted_exit(void)
{
	remove_proc_entry("planted", NULL);
}

module_init(planted_init);
module_exit(planted_exit);
MODULE_DESCRIPTION("Planted bugs for cordon's tests");
MODULE_LICENSE("Dual MIT/GPL");
