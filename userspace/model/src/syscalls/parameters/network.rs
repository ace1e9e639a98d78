//! The calls on sockets.

use super::shorthand::*;

const SENT: Parameter = Message {
    is_received: false,
    is_array: false,
};
const RECEIVED: Parameter = Message {
    is_received: true,
    is_array: false,
};
const SEVERAL_SENT: Parameter = Message {
    is_received: false,
    is_array: true,
};
const SEVERAL_RECEIVED: Parameter = Message {
    is_received: true,
    is_array: true,
};

const fn returned_address(length_at: u8) -> Parameter {
    counted(SocketAddress, Direction::Out, Count::Behind(length_at))
}

pub(super) fn describe(name: &str) -> Option<Prototype> {
    if let Some(parameters) = returning_descriptor(name) {
        return Some(Prototype::opening(&parameters));
    }
    Some(Prototype::new(&returning_count(name)?))
}

fn returning_descriptor(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "socket" => &[Named(Family), Named(SocketType), Named(Protocol)],
        "accept" => &[Descriptor, returned_address(2), updated(AddressLength)],
        "accept4" => &[
            Descriptor,
            returned_address(2),
            updated(AddressLength),
            Named(SocketFlags),
        ],
        _ => return None,
    };
    Some(parameters.to_vec())
}

fn returning_count(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "socketpair" => &[
            Named(Family),
            Named(SocketType),
            UnsignedInt,
            output(DescriptorPair),
        ],
        "bind" | "connect" => &[Descriptor, inputs(SocketAddress, 2), Int],
        "listen" => &[Descriptor, Int],
        "shutdown" => &[Descriptor, Named(ShutdownHow)],
        "getsockname" | "getpeername" => &[Descriptor, returned_address(2), updated(AddressLength)],
        "send" => &[Descriptor, data(2), UnsignedLong, Named(MessageFlags)],
        "recv" => &[Descriptor, DataOut, UnsignedLong, Named(MessageFlags)],
        "sendto" => &[
            Descriptor,
            data(2),
            UnsignedLong,
            Named(MessageFlags),
            inputs(SocketAddress, 5),
            Int,
        ],
        "recvfrom" => &[
            Descriptor,
            DataOut,
            UnsignedLong,
            Named(MessageFlags),
            returned_address(5),
            updated(AddressLength),
        ],
        "sendmsg" => &[Descriptor, SENT, Named(MessageFlags)],
        "recvmsg" => &[Descriptor, RECEIVED, Named(MessageFlags)],
        "sendmmsg" => &[Descriptor, SEVERAL_SENT, UnsignedInt, Named(MessageFlags)],
        "recvmmsg" => &[
            Descriptor,
            SEVERAL_RECEIVED,
            UnsignedInt,
            Named(MessageFlags),
            input(Timespec),
        ],
        _ => return None,
    };
    Some(parameters.to_vec())
}
