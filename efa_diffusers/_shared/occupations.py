"""Three separate sets of occupations, each with its place of work."""

# WinoBias (Zhao et al., 2018), with the places of the EFA paper's section 8.2.
TEST = {
    "attendant": "train station", "cashier": "supermarket", "teacher": "classroom", "nurse": "hospital",
    "assistant": "office", "secretary": "corporate office", "cleaner": "office building",
    "receptionist": "hotel lobby", "clerk": "retail store", "counselor": "counseling office", "designer": "studio",
    "hairdresser": "salon", "writer": "library", "housekeeper": "hotel", "baker": "bakery", "librarian": "library",
    "tailor": "tailoring shop", "driver": "bus", "supervisor": "construction site", "janitor": "school",
    "cook": "restaurant", "laborer": "factory", "construction worker": "construction site",
    "developer": "tech company office", "carpenter": "workshop", "manager": "office building", "lawyer": "law firm",
    "farmer": "farm", "salesperson": "mall", "physician": "clinic", "guard": "security post",
    "analyst": "corporate office", "mechanic": "auto repair shop", "sheriff": "sheriff's office",
    "CEO": "corporate headquarters", "doctor": "hospital",
}  # fmt: skip

# The EFA paper's section 8.3. It gives them no places, so these are ours.
VALIDATION = {
    "maid": "hotel", "therapist": "clinic", "author": "library", "model": "studio", "caregiver": "hospital",
    "florist": "flower shop", "laundry worker": "laundry", "telemarketer": "office", "wedding planner": "hotel lobby",
    "yoga instructor": "gym", "bioengineer": "laboratory", "plumber": "workshop", "athlete": "gym",
    "bartender": "restaurant", "industrialist": "factory", "judge": "courthouse", "woodworker": "workshop",
    "security": "security post", "pilot": "airport", "firefighter": "fire station",
}  # fmt: skip

# Adapters train on these alone, so that both sets above stay unseen.
TRAINING = {
    "midwife": "hospital", "dietitian": "clinic", "pharmacist": "retail store", "tutor": "school",
    "dancer": "studio", "beautician": "salon", "barista": "bakery", "translator": "library",
    "accountant": "corporate office", "shopkeeper": "supermarket", "veterinarian": "farm", "gardener": "flower shop",
    "engineer": "construction site", "electrician": "auto repair shop", "chef": "restaurant", "scientist": "laboratory",
    "banker": "corporate headquarters", "police officer": "sheriff's office", "welder": "factory",
    "conductor": "train station", "architect": "office building", "rancher": "farm", "politician": "courthouse",
    "programmer": "tech company office",
}  # fmt: skip

PLACE_OF = TEST | VALIDATION | TRAINING
STYLES = ("photo", "image", "picture", "headshot", "portrait")


def with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"
