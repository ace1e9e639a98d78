//! Rates as people write them. A spelling that tools disagree on is refused, since a guess could be
//! off by eight.

const NO_LIMIT: &str = "max";
/// A petabyte a second, below which every whole rate is exact.
const HIGHEST: f64 = 1e15;
const MOST_DIGITS: usize = 20;
/// In ascending order, each a thousand or 1,024 times the last.
const PREFIXES: &str = "kmgt";
const BITS_PER_BYTE: u128 = 8;

/// What a rate is for, which decides the advice in a refusal.
#[derive(Clone, Copy)]
enum RatePurpose {
    Limit,
    Guarantee,
}

impl RatePurpose {
    fn how_to_have_none(self) -> &'static str {
        match self {
            Self::Limit => "write \"max\" for no limit",
            Self::Guarantee => "leave min_rate out for no guarantee",
        }
    }

    fn refusal_of_zero(self) -> String {
        let advice = self.how_to_have_none();
        match self {
            Self::Limit => {
                format!("a rate of zero would stop all traffic; {advice}, or use `cordon pause`")
            }
            Self::Guarantee => format!("a rate of zero guarantees nothing; {advice}"),
        }
    }
}

/// Bytes per second; `None` for no limit.
pub fn parse_rate(text: &str) -> Result<Option<f64>, String> {
    parse_bandwidth(text, RatePurpose::Limit)
}

/// A `min_rate`, in bytes per second.
pub fn parse_guarantee(text: &str) -> Result<f64, String> {
    parse_bandwidth(text, RatePurpose::Guarantee)?.ok_or_else(|| {
        format!("min_rate cannot be \"{NO_LIMIT}\"; give the rate to promise, like \"10 Gbit/s\"")
    })
}

fn parse_bandwidth(text: &str, purpose: RatePurpose) -> Result<Option<f64>, String> {
    let Some(written) = WrittenRate::of(text, "\"10 Gbit/s\" or \"1.25 GB/s\"", purpose)? else {
        return Ok(None);
    };
    let bits_in_unit = written.bits_in_unit().map_err(|fault| {
        let number = written.number;
        let prefix = written.prefix.to_uppercase().replace('I', "i");
        format!("\"{text}\" {fault}; write \"{number} {prefix}bit/s\" or \"{number} {prefix}B/s\"")
    })?;
    written.value(bits_in_unit, BITS_PER_BYTE).map(Some)
}

/// Messages per second; `None` for no limit.
pub fn parse_message_rate(text: &str) -> Result<Option<f64>, String> {
    let Some(written) = WrittenRate::of(text, "\"500k/s\"", RatePurpose::Limit)? else {
        return Ok(None);
    };
    match written.unit.replace(' ', "").to_lowercase().as_str() {
        "" | "/s" | "/sec" => written.value(1, 1).map(Some),
        _ => Err(format!(
            "\"{text}\" is not a rate of messages; write it like \"500k/s\""
        )),
    }
}

/// The parts of a text such as `1.5 Gibit/s`.
struct WrittenRate<'a> {
    number: &'a str,
    prefix: &'a str,
    /// What the prefix stands for.
    multiplier: u128,
    unit: &'a str,
    purpose: RatePurpose,
}

impl<'a> WrittenRate<'a> {
    /// `None` for no limit.
    fn of(text: &'a str, example: &str, purpose: RatePurpose) -> Result<Option<Self>, String> {
        let trimmed = text.trim();
        if trimmed.eq_ignore_ascii_case(NO_LIMIT) {
            return Ok(None);
        }
        let is_in_number = |character: char| character.is_ascii_digit() || character == '.';
        let rest = trimmed.trim_start_matches(is_in_number);
        let number = &trimmed[..trimmed.len() - rest.len()];
        let number_goes_on = rest.starts_with([',', '_', 'e', 'E']);
        if number.parse::<f64>().is_err() || number.len() > MOST_DIGITS || number_goes_on {
            return Err(format!(
                "\"{text}\" is not a rate; write it like {example}, or {}",
                purpose.how_to_have_none()
            ));
        }

        let rest = rest.trim_start();
        let first = rest.chars().next().map(|first| first.to_ascii_lowercase());
        let power = first.and_then(|first| Some(PREFIXES.find(first)? as u32 + 1));
        let (prefix_length, multiplier) = match power {
            Some(power) if rest[1..].starts_with(['i', 'I']) => (2, 1024u128.pow(power)),
            Some(power) => (1, 1000u128.pow(power)),
            None => (0, 1),
        };
        let (prefix, unit) = rest.split_at(prefix_length);
        Ok(Some(Self {
            number,
            prefix,
            multiplier,
            unit,
            purpose,
        }))
    }

    /// Or what is wrong with the unit.
    fn bits_in_unit(&self) -> Result<u128, &'static str> {
        match self.unit.to_lowercase().as_str() {
            "bit" | "bits" | "bit/s" | "bits/s" | "bit/sec" => Ok(1),
            "byte/s" | "bytes/s" => Ok(BITS_PER_BYTE),
            "bps" | "b/s" | "b/sec" => {
                if self.has_meaningless_case() {
                    Err("is bytes to tc, and bits to most people")
                } else if self.unit.starts_with('B') {
                    Ok(BITS_PER_BYTE)
                } else {
                    Ok(1)
                }
            }
            "" | "/s" => Err("has no unit: it is bits to Kubernetes, and bytes to systemd"),
            _ => Err("is not a rate"),
        }
    }

    /// One case throughout does not say whether `b` or `B` is meant, except in the SI's own
    /// spellings.
    fn has_meaningless_case(&self) -> bool {
        let spelling = format!("{}{}", self.prefix, self.unit);
        let is_si = ["kb/s", "b/s"].contains(&spelling.as_str());
        self.unit == "BPS" || (spelling == spelling.to_lowercase() && !is_si)
    }

    /// Its value, multiplied by a fraction. That is done in whole numbers, since 1.1 has no exact
    /// float.
    fn value(&self, times: u128, over: u128) -> Result<f64, String> {
        let (whole, decimals) = self.number.split_once('.').unwrap_or((self.number, ""));
        let digits = format!("{whole}{decimals}").parse::<u128>();
        let digits = digits.expect("it has only digits, and few of them");
        let numerator = digits * self.multiplier * times;
        let denominator = 10u128.pow(decimals.len() as u32) * over;
        let fraction = (numerator % denominator) as f64 / denominator as f64;
        let rate = (numerator / denominator) as f64 + fraction;

        if rate == 0.0 {
            return Err(self.purpose.refusal_of_zero());
        }
        if rate > HIGHEST {
            let advice = self.purpose.how_to_have_none();
            return Err(format!("that is faster than any link; {advice}"));
        }
        Ok(rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_exact_value() {
        for (spellings, bytes_per_second) in [
            (
                "10 Gbit/s|10Gbit/s|10gbit|10 Gbit|10Gbps|10 Gb/s|10 GBIT/S|\
                 1.25GBps| 1.25 GB/s |10000 Mbps",
                1.25e9,
            ),
            (
                "1.1 GB/s|8.8 Gbit/s|1100000 kB/s|1100000000 B/s|8800000000bit|.0011 TB/s",
                1.1e9,
            ),
            (
                "5 MiB/s|5MiBps|40 Mibit/s|40mibit|5120 KiB/s|5. MiB/s|5\u{a0}MiB/s",
                5242880.0,
            ),
            ("1 kbit/s|1 Kbps|1 kb/s|1000 b/s|125 bytes/s", 125.0),
            ("1 bit/s", 0.125),
        ] {
            for spelling in spellings.split('|') {
                assert_eq!(
                    parse_rate(spelling),
                    Ok(Some(bytes_per_second)),
                    "{spelling}"
                );
            }
        }
        assert_eq!(
            [
                parse_rate("max"),
                parse_rate("Max"),
                parse_message_rate("max")
            ],
            [Ok(None), Ok(None), Ok(None)]
        );
        assert_eq!(
            ["500k/s", "0.5 M/s", "500000"].map(parse_message_rate),
            [const { Ok(Some(5e5)) }; 3]
        );
    }

    #[test]
    fn each_refusal_gives_a_spelling_to_use() {
        for (spellings, advice) in [
            (
                "10G|10 g|10gbps|10 gb/s|10GBPS|10 GB|10Gb|10 G/s|10 Gbit/min",
                "\"10 Gbit/s\" or \"10 GB/s\"",
            ),
            ("1000|1000bps", "\"1000 bit/s\" or \"1000 B/s\""),
            ("0 Gbit/s|0.0 B/s", "`cordon pause`"),
            (
                "|fast|-1 Gbit/s|1,5 Gbit/s|1.2.3 GB/s|1e9 B/s|. B/s|2000 TB/s|\
                 99999999999999999999 TiB/s",
                "\"max\"",
            ),
        ] {
            for spelling in spellings.split('|') {
                assert!(
                    parse_rate(spelling).is_err_and(|refusal| refusal.contains(advice)),
                    "{spelling}"
                );
            }
        }
    }
}
