//! The figures in Azure's refusal for want of quota, which only its message has.

use super::Error;

impl Error {
    /// How many vCPUs would have to be freed for the request to fit, if Azure says.
    pub fn quota_deficit(&self) -> Option<u32> {
        self.refusal()?.fault.all().into_iter().find_map(|fault| deficit(&fault.message))
    }
}

fn deficit(message: &str) -> Option<u32> {
    let figure = |label: &str| {
        let (_, rest) = message.split_once(label)?;
        rest.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
    };
    let wanted = figure("Current Usage:")?.checked_add(figure("Additional Required:")?)?;
    wanted.checked_sub(figure("Current Limit:")?).filter(|deficit| *deficit > 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_deficit_is_known_only_if_all_three_figures_are_there_and_agree() {
        let of = |limit: &str| {
            super::deficit(&format!(
                "Location: eastus, Current Limit: {limit}, Current Usage: 8, Additional Required: 4."
            ))
        };
        assert_eq!(["10", "0", "12", "", "many"].map(of), [Some(2), Some(12), None, None, None]);
    }
}
