//! Finds loops in one thread's calls, holding only a short window of them.
//!
//! Each call is reduced to a symbol. At the front of the window, the finder looks for the period
//! with which the symbols repeat for longest, and cuts off that many calls as one iteration of a
//! loop. It goes on cutting iterations while the same body follows, so a loop's last iteration is
//! found although nothing repeats after it. A call that begins no repetition is passed on alone.

/// The longest body of a loop.
const MAX_PERIOD: usize = 24;
/// No call is judged until this many have followed it, or the thread has ended.
const LOOKAHEAD: usize = 64;
/// One call repeated is part of a longer pattern until it has come this many times.
const LEAST_REPEATS_OF_ONE: usize = 8;

/// The pieces of a stream, which between them have each item once.
#[derive(Debug, PartialEq)]
pub enum Piece<'a, T> {
    /// One iteration of a loop.
    Iteration(&'a [T]),
    /// An item that is in no loop.
    Single(&'a T),
}

/// Cuts a stream of items into [`Piece`]s.
pub struct LoopFinder<T> {
    items: Vec<T>,
    symbols: Vec<u16>,
    /// Of the loop that the last piece was an iteration of.
    body: Vec<u16>,
}

impl<T> Default for LoopFinder<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            symbols: Vec::new(),
            body: Vec::new(),
        }
    }
}

impl<T> LoopFinder<T> {
    pub fn push(&mut self, symbol: u16, item: T, sink: impl FnMut(Piece<T>)) {
        self.symbols.push(symbol);
        self.items.push(item);
        if self.items.len() >= 2 * LOOKAHEAD {
            self.cut(LOOKAHEAD, sink);
        }
    }

    pub fn finish(&mut self, sink: impl FnMut(Piece<T>)) {
        self.cut(0, sink);
    }

    fn cut(&mut self, keep: usize, mut sink: impl FnMut(Piece<T>)) {
        let mut done = 0;
        while self.items.len() - done > keep {
            let rest = &self.symbols[done..];
            if self.body.is_empty() || !rest.starts_with(&self.body) {
                let window = &rest[..rest.len().min(LOOKAHEAD)];
                self.body.clear();
                self.body.extend(&rest[..period_of(window)]);
            }
            let period = self.body.len();
            if period == 0 {
                sink(Piece::Single(&self.items[done]));
                done += 1;
            } else {
                sink(Piece::Iteration(&self.items[done..done + period]));
                done += period;
            }
        }
        self.items.drain(..done);
        self.symbols.drain(..done);
    }
}

/// The period that explains the most of what comes next, and the shortest such; 0 if nothing comes
/// twice running.
fn period_of(symbols: &[u16]) -> usize {
    let mut best = 0;
    let mut best_reach = 0;
    let mut periods = possible_periods(symbols);
    while periods != 0 {
        let period = periods.trailing_zeros() as usize;
        periods &= periods - 1;
        let shifted = symbols.iter().zip(&symbols[period..]);
        let reach = period + shifted.take_while(|(a, b)| a == b).count();
        if reach >= 2 * period && reach > best_reach {
            best = period;
            best_reach = reach;
        }
    }
    if best == 1 && best_reach < LEAST_REPEATS_OF_ONE {
        0
    } else {
        best
    }
}

/// A bit for each period after which the first two symbols come again. Finding them all at once
/// takes no branch that a CPU could fail to foresee.
fn possible_periods(symbols: &[u16]) -> u32 {
    let longest = MAX_PERIOD.min(symbols.len() / 2);
    let mut padded = [0; u32::BITS as usize];
    let known = symbols.len().min(padded.len());
    padded[..known].copy_from_slice(&symbols[..known]);
    let places_of = |wanted: u16| {
        let places = padded.iter().enumerate();
        places.fold(0u32, |bits, (place, &symbol)| {
            bits | u32::from(symbol == wanted) << place
        })
    };
    // The second symbol of a body of one is already its repetition.
    let second_repeats = places_of(padded[1]) >> 1 | 1 << 1;
    let allowed = (2 << longest) - 2;
    places_of(padded[0]) & second_repeats & allowed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Iterations in brackets, and single calls bare.
    fn pieces(text: &str) -> String {
        let mut finder = LoopFinder::default();
        let mut found = String::new();
        let mut show = |piece: Piece<char>| match piece {
            Piece::Iteration(iteration) => found += &format!("[{}]", String::from_iter(iteration)),
            Piece::Single(call) => found.push(*call),
        };
        for call in text.chars() {
            finder.push(call as u16, call, &mut show);
        }
        finder.finish(show);
        found
    }

    #[test]
    fn a_loop_is_found_whole_with_its_first_and_last_iteration() {
        assert_eq!(
            pieces(&format!("xy{}z", "aabac".repeat(100))),
            format!("xy{}z", "[aabac]".repeat(100))
        );
        assert_eq!(pieces("abcaaaade"), "abcaaaade");
        assert_eq!(pieces("ababxcdcdcd"), "[ab][ab]x[cd][cd][cd]");
    }
}
